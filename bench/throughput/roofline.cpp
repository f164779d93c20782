// What this machine could do at best: 8-bit products with AVX2 from registers, and reading memory.
// Usage: roofline THREADS. It prints both rates as JSON, in billions a second.
#include <immintrin.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include "cpu/huge_pages.h"

namespace {

constexpr int kTries = 5;

// The best of a few tries, in which every thread does `amount` of work.
template <typename Work>
double rate(int threads, double amount, Work work) {
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> team;
    team.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) team.emplace_back(work, thread);
    team.clear();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, threads * amount / time.count() / 1e9);
  }
  return best;
}

// One vpmaddubsw and one add make 32 products and 32 sums. No exact kernel can keep this up, since the 16-bit
// sums must sometimes be widened.
[[gnu::target("avx2")]] void multiply(long rounds) {
  __m256i sums[8] = {};
  __m256i bytes = _mm256_set1_epi8(1);
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 8
    for (__m256i& sum : sums) {
      asm volatile("" : "+x"(bytes));
      sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(bytes, bytes));
      asm volatile("" : "+x"(sum));
    }
  }
}

// Four streams at once get more from memory than one does.
void read(const volatile char* bytes, size_t size) {
  constexpr size_t kStreams = 4;
  const size_t length = size / kStreams - 9 * 64;
  for (size_t at = 0; at < length; at += 64) {
    for (size_t stream = 0; stream < kStreams; ++stream)
      [[maybe_unused]] const char byte = bytes[stream * length + at];
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  constexpr long kRounds = 100'000'000;
  const int threads = std::stoi(argv[1]);
  const size_t share = (size_t{2} << 30) / threads;
  std::vector<char> memory;
  memory.reserve(share * threads);
  plateau::prefer_huge_pages(memory.data(), memory.capacity());
  memory.resize(share * threads, 1);
  std::printf(
      "{\"operations\": %.0f, \"bytes\": %.1f}\n",
      rate(threads, 8.0 * 64 * kRounds, [](int) { multiply(kRounds); }),
      rate(threads, static_cast<double>(share), [&](int thread) { read(&memory[thread * share], share); }));
}
