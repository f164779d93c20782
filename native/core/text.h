// Follows a sequence's text without keeping it: where it stops, and how much of it is safe to show.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plateau {

// A string to look for, a byte at a time (Knuth, Morris and Pratt).
class StopString {
 public:
  explicit StopString(std::string text);

  int size() const { return static_cast<int>(text_.size()); }
  // The longest start of the string that the text ends in, given that length before `byte`.
  int advance(int matched, char byte) const;

 private:
  std::string text_;
  std::vector<int> fallback_;
};

class TextScanner {
 public:
  TextScanner() = default;
  // `matched` holds one zero for each stop string.
  TextScanner(std::span<const StopString> stops, std::span<int> matched) : stops_(stops), matched_(matched) {}

  void add(std::string_view bytes);
  // For text at the start in which no stop string counts.
  void skip(std::string_view bytes);

  bool has_match() const { return match_at_ != kNowhere; }
  // A match is final once no other can start before it. So the cut does not depend on token edges.
  bool stopped() const { return match_at_ <= bytes_ - held_bytes_; }
  // Short of a possible stop string, and of a half-written character.
  int64_t settled_bytes() const;
  // The same when no more text will come, so that a possible stop string is just text.
  int64_t final_bytes() const;

 private:
  static constexpr int64_t kNowhere = std::numeric_limits<int64_t>::max();

  void follow_character(uint8_t byte);

  std::span<const StopString> stops_;
  std::span<int> matched_;
  int64_t bytes_ = 0;
  int64_t match_at_ = kNowhere;
  int held_bytes_ = 0;
  // Of the last character, if it is not whole.
  int written_bytes_ = 0;
  int missing_bytes_ = 0;
};

}  // namespace plateau
