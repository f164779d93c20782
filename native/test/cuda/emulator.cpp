#include "test/cuda/emulator.h"

#include <immintrin.h>
#include <ucontext.h>

#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "core/check.h"

namespace plateau::cuda {
namespace {

constexpr size_t kStackBytes = 64 << 10;
constexpr size_t kCopyBytes = 16;

enum class Stop : uint8_t { kShuffle, kLoad, kMultiply, kBarrier, kEnd };

// What a lane brings to an instruction that its whole warp executes.
struct Operands {
  float number;
  const uint16_t* row;
  std::array<float, 8> a;
  std::array<float, 4> b;
};
using WarpOperands = std::array<Operands, kWarpLanes>;

struct Copy {
  uint16_t* target;
  const uint16_t* source;
};

struct Fiber {
  ucontext_t context{};
  std::vector<std::byte> stack = std::vector<std::byte>(kStackBytes);
  Stop stop = Stop::kBarrier;
  unsigned meetings = 0;
  std::vector<Copy> copies;
};

struct Block {
  const std::function<void()>* kernel = nullptr;
  ucontext_t scheduler{};
  std::vector<Fiber> fibers = std::vector<Fiber>(kBlockThreads);
  // Meetings alternate between two, since a lane reaches the next while later lanes still read the last.
  std::array<WarpOperands, 2> operands{};
};

Block& block() {
  static Block only;
  return only;
}

Fiber& self() { return block().fibers[threadIdx.x]; }
int lane() { return static_cast<int>(threadIdx.x) % kWarpLanes; }

void stop_at(Stop stop) {
  self().stop = stop;
  swapcontext(&self().context, &block().scheduler);
}

const WarpOperands& meet(Stop stop, const Operands& own) {
  WarpOperands& all = block().operands[self().meetings++ % 2];
  all[lane()] = own;
  stop_at(stop);
  return all;
}

void run_thread() {
  for (;;) {
    (*block().kernel)();
    check(self().copies.empty(), "a thread waits for its copies before it ends");
    stop_at(Stop::kEnd);
  }
}

// Until it reaches a barrier or its end.
Stop run_warp(int warp) {
  const auto lanes = std::span(block().fibers).subspan(warp * kWarpLanes, kWarpLanes);
  do {
    for (unsigned index = 0; index < kWarpLanes; ++index) {
      threadIdx.x = warp * kWarpLanes + index;
      swapcontext(&block().scheduler, &lanes[index].context);
      check(lanes[index].stop == lanes[0].stop, "a warp's lanes execute its instructions together");
    }
  } while (lanes[0].stop != Stop::kBarrier && lanes[0].stop != Stop::kEnd);
  return lanes[0].stop;
}

void run_block() {
  for (Stop first = Stop::kBarrier; first != Stop::kEnd;) {
    first = run_warp(0);
    for (int warp = 1; warp < kBlockWarps; ++warp)
      check(run_warp(warp) == first, "every warp of a block reaches each barrier");
  }
}

bool is_aligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % kCopyBytes == 0; }

void load(uint32_t (&pairs)[4], const uint16_t* own_row, bool transposed) {
  check(is_aligned(own_row), "a matrix row is aligned to 16 bytes");
  const WarpOperands& all = meet(Stop::kLoad, {0, own_row, {}, {}});
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](int row, int column) -> uint32_t {
      return transposed ? all[8 * matrix + column].row[row] : all[8 * matrix + row].row[column];
    };
    pairs[matrix] = at(lane() / 4, lane() % 4 * 2) | at(lane() / 4, lane() % 4 * 2 + 1) << 16;
  }
}

}  // namespace

void run_grid(int columns, int rows, const std::function<void()>& kernel) {
  if (block().kernel == nullptr) {
    for (Fiber& fiber : block().fibers) {
      getcontext(&fiber.context);
      fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
      makecontext(&fiber.context, run_thread, 0);
    }
  }
  block().kernel = &kernel;
  for (int index = 0; index < columns * rows; ++index) {
    blockIdx = {static_cast<unsigned>(index % columns), static_cast<unsigned>(index / columns)};
    run_block();
  }
}

void synchronize_block() { stop_at(Stop::kBarrier); }

uint32_t pack_halves(float first, float second) {
  return _mm_cvtsi128_si32(_mm_cvtps_ph(_mm_set_ps(0, 0, second, first), _MM_FROUND_TO_NEAREST_INT));
}

float from_lane_across(float value, int bit) {
  return meet(Stop::kShuffle, {value, nullptr, {}, {}})[lane() ^ bit].number;
}

void start_copy(uint16_t* shared, const uint16_t* global) {
  check(is_aligned(shared) && is_aligned(global), "a copy is aligned to 16 bytes");
  std::memset(shared, 0xFF, kCopyBytes);
  self().copies.push_back({shared, global});
}

void wait_for_copies() {
  for (const Copy& copy : self().copies) std::memcpy(copy.target, copy.source, kCopyBytes);
  self().copies.clear();
}

void load_matrices(uint32_t (&pairs)[4], const uint16_t* row) { load(pairs, row, false); }
void load_matrices_transposed(uint32_t (&pairs)[4], const uint16_t* row) { load(pairs, row, true); }

void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  Operands own{};
  _mm256_storeu_ps(own.a.data(), _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(a))));
  _mm_storeu_ps(own.b.data(), _mm_cvtph_ps(_mm_set_epi32(0, 0, static_cast<int>(b1), static_cast<int>(b0))));
  const WarpOperands& all = meet(Stop::kMultiply, own);
  const auto left = [&](int row, int column) {
    return all[row % 8 * 4 + column % 8 / 2].a[column / 8 * 4 + row / 8 * 2 + column % 2];
  };
  const auto right = [&](int row, int column) {
    return all[column * 4 + row % 8 / 2].b[row / 8 * 2 + row % 2];
  };
  for (int index = 0; index < 4; ++index) {
    const int row = lane() / 4 + index / 2 * 8;
    const int column = lane() % 4 * 2 + index % 2;
    for (int inner = 0; inner < 16; ++inner) sums[index] += left(row, inner) * right(inner, column);
  }
}

}  // namespace plateau::cuda
