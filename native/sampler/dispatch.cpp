// Picks among the builds of kernels.cpp at run time.
#include <array>

#include "sampler/kernels.h"

namespace plateau {

extern const Kernels kBaseline;
#ifdef __x86_64__
extern const Kernels kAvx2;
extern const Kernels kAvx512;
#endif

const Kernels* const* supported_kernels() {
  static const auto sets = [] {
    std::array<const Kernels*, 4> found{};
    size_t count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) found[count++] = &kAvx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found[count++] = &kAvx2;
#endif
    found[count] = &kBaseline;
    return found;
  }();
  return sets.data();
}

}  // namespace plateau
