#include "core/text.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace plateau {

StopString::StopString(std::string text) : text_(std::move(text)), fallback_(text_.size() + 1) {
  for (int length = 2; length <= size(); ++length) {
    fallback_[length] = advance(fallback_[length - 1], text_[length - 1]);
  }
}

int StopString::advance(int matched, char byte) const {
  while (matched > 0 && (matched == size() || text_[matched] != byte)) matched = fallback_[matched];
  return text_[matched] == byte ? matched + 1 : 0;
}

void TextScanner::add(std::string_view bytes) {
  for (const char byte : bytes) {
    ++bytes_;
    follow_character(static_cast<uint8_t>(byte));
    held_bytes_ = 0;
    for (size_t i = 0; i < stops_.size(); ++i) {
      matched_[i] = stops_[i].advance(matched_[i], byte);
      held_bytes_ = std::max(held_bytes_, matched_[i]);
      if (matched_[i] == stops_[i].size()) match_at_ = std::min(match_at_, bytes_ - matched_[i]);
    }
  }
}

void TextScanner::skip(std::string_view bytes) {
  bytes_ += std::ssize(bytes);
  for (const char byte : bytes) follow_character(static_cast<uint8_t>(byte));
}

void TextScanner::follow_character(uint8_t byte) {
  const int marker_bits = std::countl_one(byte);
  if (marker_bits == 1 && missing_bytes_ > 0) {
    --missing_bytes_;
    ++written_bytes_;
  } else {
    missing_bytes_ = marker_bits >= 2 && marker_bits <= 4 ? marker_bits - 1 : 0;
    written_bytes_ = 1;
  }
  if (missing_bytes_ == 0) written_bytes_ = 0;
}

int64_t TextScanner::settled_bytes() const { return std::min(final_bytes(), bytes_ - held_bytes_); }

int64_t TextScanner::final_bytes() const { return std::min(match_at_, bytes_ - written_bytes_); }

}  // namespace plateau
