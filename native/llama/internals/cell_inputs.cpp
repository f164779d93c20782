#include "llama/internals/cell_inputs.h"

#include <llama-graph.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace plateau {
namespace {

// Each row gets `value_of(position, token's position)` at the cells that its token sees, and `unseen`
// elsewhere.
template <typename Value, typename ValueOf>
void write_rows(const ggml_tensor* tensor, Window window, std::span<const TokenRun> runs, Value unseen,
                ValueOf value_of) {
  // A tensor that no node reads has no memory.
  if (tensor == nullptr || tensor->data == nullptr) return;
  auto* rows = static_cast<Value*>(tensor->data);
  std::fill_n(rows, ggml_nelements(tensor), unseen);
  for (const TokenRun& run : runs) {
    for (int token = 0; token < run.tokens; ++token) {
      Value* row = rows + (run.first_token + token) * tensor->ne[0];
      const int own = run.first_position + token;
      for (int position = window.first_visible(own); position <= own; ++position)
        row[run.cells[position]] = value_of(position, own);
    }
  }
}

}  // namespace

CellInputs::CellInputs(const llm_graph_result& graph, const llama_hparams& hparams, const Windows& windows)
    : window_mask_(windows.added_mask(*graph.get_gf())),
      window_(windows.window()),
      holds_distances_(hparams.use_alibi),
      bucket_count_(static_cast<int>(hparams.n_rel_attn_bkts)) {
  const auto take_pair = [&](const auto* input) {
    if (input == nullptr) return;
    mask_ = input->self_attn_mask.raw;
    window_mask_ = input->self_attn_mask_swa.raw;
  };
  for (const auto& input : graph.inputs) {
    if (const auto* plain = dynamic_cast<llm_graph_input_attn_kv*>(input.get()))
      mask_ = plain->self_attn_mask.raw;
    if (const auto* latent = dynamic_cast<llm_graph_input_attn_k*>(input.get()))
      mask_ = latent->self_attn_mask.raw;
    if (const auto* t5 = dynamic_cast<llm_graph_input_pos_bucket_kv*>(input.get())) buckets_ = t5->pos_bucket;
    take_pair(dynamic_cast<llm_graph_input_attn_kv_iswa*>(input.get()));
    take_pair(dynamic_cast<llm_graph_input_attn_k_iswa*>(input.get()));
    if (const auto* hybrid = dynamic_cast<llm_graph_input_mem_hybrid*>(input.get()))
      mask_ = hybrid->get_attn()->self_attn_mask.raw;
    if (const auto* hybrid = dynamic_cast<llm_graph_input_mem_hybrid_iswa*>(input.get()))
      take_pair(hybrid->get_attn());
  }
}

std::optional<Window> CellInputs::window_of(const ggml_tensor* tensor) const {
  if (!contains(tensor) || tensor == buckets_) return std::nullopt;
  return tensor == window_mask_ ? window_ : Window{};
}

bool CellInputs::contains(const ggml_tensor* tensor) const {
  return tensor != nullptr && (tensor == mask_ || tensor == window_mask_ || tensor == buckets_);
}

template <typename Visit>
void CellInputs::for_each_tensor(Visit visit) const {
  for (ggml_tensor* tensor : {mask_, window_mask_, buckets_}) {
    if (tensor != nullptr) visit(*tensor);
  }
}

void CellInputs::hide() {
  for_each_tensor([&](ggml_tensor& tensor) { hidden_cells_ = std::exchange(tensor.ne[0], 0); });
}

void CellInputs::show() const {
  for_each_tensor([&](ggml_tensor& tensor) { tensor.ne[0] = hidden_cells_; });
}

void CellInputs::write_mask(const ggml_tensor* mask, Window window, std::span<const TokenRun> runs) const {
  const auto as_float = [&](int position, int own) {
    return holds_distances_ ? static_cast<float>(position - own) : 0;
  };
  const auto as_half = [&](int position, int own) {
    return holds_distances_ ? ggml_fp32_to_fp16(as_float(position, own)) : ggml_fp16_t{};
  };
  if (mask != nullptr && mask->type == GGML_TYPE_F16)
    write_rows(mask, window, runs, ggml_fp32_to_fp16(-INFINITY), as_half);
  else
    write_rows(mask, window, runs, -INFINITY, as_float);
}

void CellInputs::write(std::span<const TokenRun> runs) const {
  write_mask(mask_, {}, runs);
  write_mask(window_mask_, window_, runs);
  write_rows(buckets_, {}, runs, int32_t{0}, [&](int position, int own) {
    return llama_relative_position_bucket(position, own, bucket_count_, false);
  });
}

}  // namespace plateau
