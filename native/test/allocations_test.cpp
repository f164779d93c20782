#include "test/allocations.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <new>

#include "test/rig.h"

[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*unused*/) noexcept {
  ++plateau::Allocations::count;
  plateau::Allocations::bytes += static_cast<int64_t>(bytes);
  return std::malloc(bytes);
}
[[gnu::noinline]] void* operator new(size_t bytes) { return operator new(bytes, std::nothrow); }
[[gnu::noinline]] void* operator new[](size_t bytes) { return operator new(bytes, std::nothrow); }
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete[](void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete[](void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace plateau {
namespace {

TEST(Allocations, AnEngineAllocatesWhatThePlanCounts) {
  Shape shape{16, 4096, 16384, 256, 32, 20, true, 3};
  shape.images = {512 * 512, 64, 576};
  Rig rig(shape);
  struct Deaf final : Listener {
    void admitted(JobId /*id*/) override {}
    void wants_pixels(JobId /*id*/, int /*image*/, int /*slot*/) override {}
    void prompt_scored(JobId /*id*/, const Scores& /*scores*/) override {}
    void progressed(JobId /*id*/, const Progress& /*progress*/) override {}
    void measured(JobId /*id*/, std::span<const float> /*values*/) override {}
    void ended(JobId /*id*/, const Outcome& /*outcome*/, const Receipt& /*receipt*/) override {}
  } listener;

  const int64_t before = Allocations::bytes;
  const Engine engine(shape, rig.model, rig.grammars, listener, rig.workers);
  const auto planned = Engine::bytes_for(shape, rig.model.vocabulary(), rig.grammars);
  EXPECT_NEAR(static_cast<double>(Allocations::bytes - before), static_cast<double>(planned), 2048);
}

TEST(Arena, HandsOutAlignedZeroedBlocksThatNeverOverlap) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    const size_t capacity = dice.between(0, 4096);
    Arena arena(capacity);
    for (int round = 0; round < 3; ++round) {
      const uint8_t* end_of_last = nullptr;
      size_t expected = 0;
      for (size_t count = 0; expected + Arena::bytes_for<uint8_t>(count) <= capacity;
           count = dice.between(0, 300)) {
        const auto block = arena.take<uint8_t>(count);
        expected += Arena::bytes_for<uint8_t>(count);
        ASSERT_EQ(reinterpret_cast<uintptr_t>(block.data()) % Arena::kAlignment, 0);
        ASSERT_GE(block.data(), end_of_last);
        ASSERT_EQ(std::count(block.begin(), block.end(), 0), count);
        std::fill(block.begin(), block.end(), 0xFF);
        end_of_last = block.data() + count;
      }
      ASSERT_EQ(arena.used_bytes(), expected);
      arena.reset();
      ASSERT_EQ(arena.used_bytes(), 0);
    }
  }
}

TEST(ArenaDeathTest, EndsTheProcessRatherThanOverrun) {
  Arena arena(64);
  EXPECT_DEATH(arena.take<int>(17), "an arena holds what was reserved");
}

}  // namespace
}  // namespace plateau
