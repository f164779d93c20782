// What this machine could do at best: products from registers, with the widest instructions that it is
// compiled for, and reading memory. Usage: roofline THREADS. It prints the rates as JSON, in billions a
// second.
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

#ifdef __AVX512BW__
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kVectorBytes)));

// `multiply` adds `products` products to a vector of sums. Twelve such chains hide its latency.
template <typename Multiply>
double peak(int threads, int products, Multiply multiply) {
  constexpr long kRounds = 50'000'000;
  constexpr int kChains = 12;
  return rate(threads, 2.0 * products * kChains * kRounds, [&](int /*thread*/) {
    Vector sums[kChains] = {};
    for (long round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
      for (Vector& sum : sums) multiply(sum, Vector{});
    }
  });
}

// Without VNNI no exact kernel can keep this up, since the 16-bit sums must sometimes be widened.
double int8_peak(int threads) {
  return peak(threads, kVectorBytes, [](Vector& sum, Vector inputs) {
#if defined(__AVX512VNNI__)
    asm volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(inputs));
#elif defined(__AVXVNNI__)
    asm volatile("%{vex%} vpdpbusd %1, %1, %0" : "+x"(sum) : "x"(inputs));
#else
    Vector pairs;
    asm volatile("vpmaddubsw %2, %2, %1; vpaddw %1, %0, %0" : "+v"(sum), "=&v"(pairs) : "v"(inputs));
#endif
  });
}

double f32_peak(int threads) {
  return peak(threads, kVectorBytes / 4, [](Vector& sum, Vector inputs) {
    asm volatile("vfmadd231ps %1, %1, %0" : "+v"(sum) : "v"(inputs));
  });
}

double bf16_peak([[maybe_unused]] int threads) {
#ifdef __AVX512BF16__
  return peak(threads, kVectorBytes / 2, [](Vector& sum, Vector inputs) {
    asm volatile("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(inputs));
  });
#else
  return 0;
#endif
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
  const int threads = std::stoi(argv[1]);
  const size_t share = (size_t{2} << 30) / threads;
  std::vector<char> memory;
  memory.reserve(share * threads);
  plateau::prefer_huge_pages(memory.data(), memory.capacity());
  memory.resize(share * threads, 1);
  const double f32 = f32_peak(threads);
  std::printf(
      "{\"int8\": %.0f, \"BF16\": %.0f, \"F32\": %.0f, \"bytes\": %.1f}\n", int8_peak(threads),
      std::max(f32, bf16_peak(threads)), f32,
      rate(threads, static_cast<double>(share), [&](int thread) { read(&memory[thread * share], share); }));
}
