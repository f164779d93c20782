// A bump allocator over a fixed block. Nothing is freed alone: `reset` rewinds all of it in one move.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include "core/check.h"

namespace plateau {

class Arena {
 public:
  static constexpr size_t kAlignment = 16;

  // Zeroing the block makes its pages resident now, so that no job pays for them later.
  explicit Arena(size_t capacity_bytes)
      : block_(std::make_unique<std::byte[]>(capacity_bytes)), capacity_bytes_(capacity_bytes) {}

  // What `take<T>(count)` uses up. Admission adds these, so that a running job cannot run out.
  template <typename T>
  static constexpr size_t bytes_for(size_t count) {
    return (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
  }

  // Value-initialised, so that nothing of an earlier job shows through.
  template <typename T>
  std::span<T> take(size_t count) {
    static_assert(std::is_trivially_destructible_v<T>, "a reset runs no destructors");
    static_assert(alignof(T) <= kAlignment);
    check(count <= capacity_bytes_ && bytes_for<T>(count) <= capacity_bytes_ - used_bytes_,
          "an arena holds what was reserved in it");
    T* items = reinterpret_cast<T*>(block_.get() + used_bytes_);
    std::uninitialized_value_construct_n(items, count);
    used_bytes_ += bytes_for<T>(count);
    return {items, count};
  }

  void reset() { used_bytes_ = 0; }

  size_t used_bytes() const { return used_bytes_; }

 private:
  std::unique_ptr<std::byte[]> block_;
  size_t capacity_bytes_;
  size_t used_bytes_ = 0;
};

}  // namespace plateau
