// Much of a load is the kernel's work of giving out fresh pages, at the first write to each. llama.cpp reads
// the weights and clears the KV pool on one thread. This spreads both over several.
#pragma once

#include <ggml-backend.h>

#include <cstddef>

namespace plateau {

// Takes effect for the loads and contexts that the constructing thread makes while it exists.
class LoadingThreads {
 public:
  // Several whole huge pages, so that no two threads fault in the same one.
  static constexpr size_t kBlockBytes = 16 << 20;

  explicit LoadingThreads(int count, size_t block_bytes = kBlockBytes);
  ~LoadingThreads();
  LoadingThreads(const LoadingThreads&) = delete;
  LoadingThreads& operator=(const LoadingThreads&) = delete;

  // For the interface of a buffer on the host.
  static void clear(ggml_backend_buffer_t buffer, uint8_t value);

  // What these threads have done in place of llama.cpp.
  size_t read_bytes() const { return read_bytes_; }
  size_t cleared_bytes() const { return cleared_bytes_; }

 private:
  struct Reader;

  // Threads take one block of the buffer after another. False if `fill` failed for any.
  template <typename Fill>
  bool fill_blocks(ggml_backend_buffer_t buffer, Fill fill) const;

  int count_;
  size_t block_bytes_;
  size_t read_bytes_ = 0;
  size_t cleared_bytes_ = 0;
};

}  // namespace plateau
