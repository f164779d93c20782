// Picks among the builds of x86/kernels.cpp at run time.
#include <vector>

#include "cpu/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace plateau {

extern const CpuKernels kCpuAvx2;
extern const CpuKernels kCpuAvxVnni;
extern const CpuKernels kCpuAvx512;
extern const CpuKernels kCpuAvx512Vnni;
extern const CpuKernels kCpuAvx512Bf16;

namespace {

#ifdef __x86_64__

// Clang before 18 does not know this feature's name.
bool has_avx_vnni() {
  unsigned eax = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 && (eax & 1U << 4) != 0;
}

// Every CPU with AVX2 has F16C.
std::vector<const CpuKernels*> find_supported() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {};
  std::vector<const CpuKernels*> sets;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq")) {
    if (__builtin_cpu_supports("avx512vnni")) {
      sets.push_back(&kCpuAvx512Vnni);
      // On AMD's cores a product of BF16 pairs costs one FMA. On Intel's it costs at least the two that it
      // saves.
      if (__builtin_cpu_supports("avx512bf16"))
        sets.insert(__builtin_cpu_is("amd") ? sets.begin() : sets.end(), &kCpuAvx512Bf16);
    }
    sets.push_back(&kCpuAvx512);
  }
  if (has_avx_vnni()) sets.push_back(&kCpuAvxVnni);
  sets.push_back(&kCpuAvx2);
  return sets;
}

#else

std::vector<const CpuKernels*> find_supported() { return {}; }

#endif

}  // namespace

std::span<const CpuKernels* const> supported_cpu_kernels() {
  static const std::vector<const CpuKernels*> sets = find_supported();
  return sets;
}

}  // namespace plateau
