// The GPU instructions that attention needs, from compute capability 8.0. test/cuda/emulator.h has each of
// them again for a CPU, and "Warp Level Matrix Multiply-Accumulate Instructions" in NVIDIA's PTX manual
// defines the layouts.
#pragma once

#include <cstdint>

namespace plateau::cuda {

// Two 16-bit floats in one register, the first in the low half.
__device__ inline uint32_t pack_halves(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// The value of the lane whose number differs from this one's in `bit`.
__device__ inline float from_lane_across(float value, int bit) { return __shfl_xor_sync(~0U, value, bit); }

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of 16 bytes to shared memory, which passes through no register.
__device__ inline void start_copy(uint16_t* shared, const uint16_t* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global)
               : "memory");
}

// Of this thread alone.
__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Loads four 8x8 matrices. Lanes 8m to 8m+7 each point to a row of matrix m. Of each matrix, lane l gets
// columns 2(l%4) and 2(l%4)+1 of row l/4.
__device__ inline void load_matrices(uint32_t (&pairs)[4], const uint16_t* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ inline void load_matrices_transposed(uint32_t (&pairs)[4], const uint16_t* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
}

// sums (16x8) += a (16x16) times b (16x8), on a tensor core. With r = l/4 and c = 2(l%4), lane l holds:
//   of a       columns c and c+1 of rows r and r+8, then columns c+8 and c+9 of the same rows
//   of b       rows c and c+1 of column r, then rows c+8 and c+9
//   of sums    columns c and c+1 of rows r and r+8
__device__ inline void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace plateau::cuda
