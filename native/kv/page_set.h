// A set of page numbers that finds its lowest and highest member quickly: a bitmap, under a second one that
// has a bit for each of its words.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace plateau {

class PageSet {
 public:
  static constexpr int kNone = -1;

  explicit PageSet(int pages) : words_(words_for(pages)), summary_(words_for(words_.size())) {}
  static size_t bytes_for(int pages) {
    return (words_for(pages) + words_for(words_for(pages))) * sizeof(uint64_t);
  }

  void set(int page, bool is_member) {
    set_bit(words_, page, is_member);
    set_bit(summary_, page / kBits, words_[page / kBits] != 0);
  }

  int lowest() const {
    for (int index = 0; index < std::ssize(summary_); ++index) {
      if (summary_[index] == 0) continue;
      const int word = index * kBits + std::countr_zero(summary_[index]);
      return word * kBits + std::countr_zero(words_[word]);
    }
    return kNone;
  }

  int highest() const {
    for (int index = static_cast<int>(summary_.size()) - 1; index >= 0; --index) {
      if (summary_[index] == 0) continue;
      const int word = index * kBits + highest_bit(summary_[index]);
      return word * kBits + highest_bit(words_[word]);
    }
    return kNone;
  }

 private:
  static constexpr int kBits = 64;

  static size_t words_for(size_t bits) { return (bits + kBits - 1) / kBits; }
  static int highest_bit(uint64_t word) { return kBits - 1 - std::countl_zero(word); }

  static void set_bit(std::vector<uint64_t>& words, int index, bool value) {
    const uint64_t bit = uint64_t{1} << (index % kBits);
    uint64_t& word = words[index / kBits];
    word = value ? word | bit : word & ~bit;
  }

  std::vector<uint64_t> words_;
  std::vector<uint64_t> summary_;
};

}  // namespace plateau
