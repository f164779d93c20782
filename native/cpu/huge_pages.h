// A step streams through all of the weights, and much of the KV pool. With 4 KiB pages that is a miss of the
// TLB every few hundred cycles.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace plateau {

// Only advice, which takes effect as the block is first touched. It covers whole huge pages inside the block,
// so that no more becomes resident than the plan counts.
inline void prefer_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePageBytes = 2 << 20;
  // glibc may put a smaller block in its heap, where the advice would outlive it.
  constexpr size_t kLeastMappedBytes = 32 << 20;
  if (bytes < kLeastMappedBytes) return;
  std::align(kHugePageBytes, kHugePageBytes, block, bytes);
  madvise(block, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
#endif
}

}  // namespace plateau
