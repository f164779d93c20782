#include "llama/internals/loading_threads.h"

#include <llama-model-loader.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <span>
#include <vector>

#include "llama/internals/import_table.h"
#include "llama/internals/parallel_for.h"

namespace plateau {
namespace {

constexpr const char* kLoadDataSymbol =
    "_ZN18llama_model_loader13load_all_dataEP12ggml_contextRSt6vectorIP19ggml_backend_bufferSaIS4_EEPS2_"
    "ISt10unique_ptrI11llama_mlockSt14default_deleteIS9_EESaISC_EEPFbfPvESG_";

thread_local LoadingThreads* current = nullptr;

// A tensor's memory, and where a file has its data.
struct Stored {
  std::span<char> memory;
  int file;
  size_t offset;
};

std::vector<Stored> stored_tensors(const llama_model_loader& loader, ggml_context* tensors) {
  std::vector<Stored> stored;
  for (ggml_tensor* tensor = ggml_get_first_tensor(tensors); tensor != nullptr;
       tensor = ggml_get_next_tensor(tensors, tensor)) {
    const auto* weight = loader.get_weight(ggml_get_name(tensor));
    if (weight == nullptr) continue;
    const std::span memory(static_cast<char*>(tensor->data), ggml_nbytes(tensor));
    stored.push_back({memory, loader.files.at(weight->idx)->file_id(), weight->offs});
  }
  return stored;
}

// Reads the part of the tensor that lies in the block, if any does.
bool read_part(const Stored& tensor, std::span<char> block) {
  char* const end = std::min(std::to_address(tensor.memory.end()), std::to_address(block.end()));
  for (char* at = std::max(tensor.memory.data(), block.data()); at < end;) {
    const auto offset = static_cast<off_t>(tensor.offset + (at - tensor.memory.data()));
    const ssize_t count = pread(tensor.file, at, end - at, offset);
    if (count > 0)
      at += count;
    else if (count == 0 || errno != EINTR)
      return false;
  }
  return true;
}

}  // namespace

template <typename Fill>
bool LoadingThreads::fill_blocks(ggml_backend_buffer_t buffer, Fill fill) const {
  const std::span whole(static_cast<char*>(ggml_backend_buffer_get_base(buffer)),
                        ggml_backend_buffer_get_size(buffer));
  // Blocks are aligned in memory, so the first is short by this much.
  const size_t lead = reinterpret_cast<uintptr_t>(whole.data()) % block_bytes_;
  const size_t blocks = (lead + whole.size() + block_bytes_ - 1) / block_bytes_;
  std::atomic<bool> failed = false;
  parallel_for(blocks, count_, [&](size_t block) {
    const size_t begin = std::max(block * block_bytes_, lead) - lead;
    const size_t end = std::min((block + 1) * block_bytes_ - lead, whole.size());
    if (!failed && !fill(whole.subspan(begin, end - begin))) failed = true;
  });
  return !failed;
}

struct LoadingThreads::Reader {
  // Stands in for llama_model_loader::load_all_data. That still loads what goes to a device or is repacked by
  // ggml. It also runs if a read here fails or is cancelled, meets the same fate, and reports it.
  static bool load(llama_model_loader& loader, ggml_context* tensors,
                   std::vector<ggml_backend_buffer_t>& buffers, llama_mlocks* locks,
                   llama_progress_callback goes_on, void* data) {
    const auto stock = [&] { return loader.load_all_data(tensors, buffers, locks, goes_on, data); };
    if (current == nullptr || loader.use_mmap || !std::ranges::all_of(buffers, ggml_backend_buffer_is_host))
      return stock();
    const std::vector<Stored> stored = stored_tensors(loader, tensors);
    const auto read_block = [&](std::span<char> block) {
      return (goes_on == nullptr || goes_on(0, data)) &&
             std::ranges::all_of(stored, [&](const Stored& tensor) { return read_part(tensor, block); });
    };
    for (ggml_backend_buffer_t buffer : buffers) {
      if (!current->fill_blocks(buffer, read_block)) return stock();
    }
    for (const Stored& tensor : stored) {
      loader.size_done += tensor.memory.size();
      current->read_bytes_ += tensor.memory.size();
    }
    return true;
  }
};

LoadingThreads::LoadingThreads(int count, size_t block_bytes) : count_(count), block_bytes_(block_bytes) {
  // Where there is no import table to edit, as on macOS, llama.cpp reads the same bytes on one thread.
  [[maybe_unused]] static const void* const original =
      redirect_import(reinterpret_cast<void*>(llama_model_load_from_file), kLoadDataSymbol,
                      reinterpret_cast<void*>(Reader::load));
  current = this;
}

LoadingThreads::~LoadingThreads() { current = nullptr; }

void LoadingThreads::clear(ggml_backend_buffer_t buffer, uint8_t value) {
  const size_t bytes = ggml_backend_buffer_get_size(buffer);
  if (current == nullptr) {
    std::memset(ggml_backend_buffer_get_base(buffer), value, bytes);
    return;
  }
  current->fill_blocks(buffer, [&](std::span<char> block) {
    std::memset(block.data(), value, block.size());
    return true;
  });
  current->cleared_bytes_ += bytes;
}

}  // namespace plateau
