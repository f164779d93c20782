#include "llama/internals/state_rows.h"

#include <llama-memory-recurrent.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/check.h"

namespace plateau {
namespace {

constexpr size_t kSampleBytes = 4096;

// A stand-in for one row, on any device. A view would need a context to live in.
ggml_tensor row_of(const ggml_tensor& tensor, SequenceId id) {
  ggml_tensor row = tensor;
  row.data = static_cast<std::byte*>(tensor.data) + id * tensor.nb[1];
  row.ne[1] = 1;
  row.nb[2] = row.nb[3] = row.nb[1];
  return row;
}

// Each byte is compared with the next, which memcmp does at the speed of memory.
bool are_zeros(const void* data, size_t count) {
  const auto* bytes = static_cast<const std::byte*>(data);
  return bytes[0] == std::byte{0} && std::memcmp(bytes, bytes + 1, count - 1) == 0;
}

}  // namespace

StateRows::StateRows(llama_memory_recurrent& memory, StateUpdate update) : memory_(memory), update_(update) {
  for (const auto* layers : {&memory.r_l, &memory.s_l, &memory.p_l}) {
    for (ggml_tensor* tensor : *layers) {
      if (tensor != nullptr && !ggml_is_empty(tensor)) tensors_.push_back(tensor);
    }
  }
  // So llama.cpp neither clears a row nor moves one: a step reads `n` rows, which are all its own.
  memory.head = 0;
  memory.rs_z = -1;
}

int64_t StateRows::row_bytes() const {
  size_t bytes = 0;
  for (const ggml_tensor* tensor : tensors_) bytes += tensor->nb[1];
  return static_cast<int64_t>(bytes);
}

int64_t StateRows::bytes_in(ggml_backend_buffer_type_t type) const {
  return static_cast<int64_t>(memory_.memory_breakdown()[type]);
}

int StateRows::most_sequences() const {
  return update_ == StateUpdate::kInPlace ? 1 : static_cast<int>(memory_.size);
}

void StateRows::lay_out(llama_ubatch& step, std::span<const TokenRun> runs) {
  const bool is_one_sequence =
      update_ == StateUpdate::kInPlace || runs.front().sequence == runs.back().sequence;
  step.b_equal_seqs = 1;
  step.n_seqs = is_one_sequence ? 1 : step.n_tokens;
  step.n_seq_tokens = step.n_tokens / step.n_seqs;
  // The rows are an input, but llama.cpp would build a new graph for another first sequence.
  step.seq_id_unq[0] = 0;
  check(step.n_seqs <= memory_.size, "a step has no more sequences than there are rows");
  memory_.n = step.n_seqs;
  for (const TokenRun& run : runs) {
    const int end = std::min<int>(run.first_token + run.tokens, step.n_seqs);
    for (int token = run.first_token; token < end; ++token) memory_.cells[token].src0 = run.sequence;
  }
}

void StateRows::lay_out_widest() { memory_.n = most_sequences(); }

void StateRows::copy(SequenceId from, SequenceId to) {
  for (const ggml_tensor* tensor : tensors_) {
    const ggml_tensor source = row_of(*tensor, from);
    ggml_tensor target = row_of(*tensor, to);
    ggml_backend_tensor_copy(&source, &target);
  }
}

void StateRows::zero(SequenceId id) {
  for (ggml_tensor* tensor : tensors_)
    ggml_backend_tensor_memset(tensor, 0, id * tensor->nb[1], tensor->nb[1]);
}

bool StateRows::is_zero(SequenceId id) const {
  return std::ranges::all_of(tensors_, [&](const ggml_tensor* tensor) {
    if (ggml_backend_buffer_is_host(tensor->buffer))
      return are_zeros(row_of(*tensor, id).data, tensor->nb[1]);
    std::array<std::byte, kSampleBytes> sample;
    const size_t bytes = std::min(sample.size(), tensor->nb[1]);
    ggml_backend_tensor_get(tensor, sample.data(), id * tensor->nb[1], bytes);
    return are_zeros(sample.data(), bytes);
  });
}

}  // namespace plateau
