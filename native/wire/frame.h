// A frame is its length in four bytes, least significant first, and then a MessagePack map.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "core/check.h"

namespace plateau {

using Bytes = std::vector<uint8_t>;

constexpr size_t kHeaderBytes = sizeof(uint32_t);

// The frame that starts at `start` runs to the end of `bytes`. This fills in its header.
inline void seal_frame(Bytes& bytes, size_t start) {
  const auto length = static_cast<uint32_t>(bytes.size() - start - kHeaderBytes);
  std::memcpy(&bytes[start], &length, kHeaderBytes);
}

// Reassembles frames from bytes that arrive in any cuts.
class FrameReader {
 public:
  static constexpr size_t kMaxFrameBytes = size_t{128} << 20;

  template <typename OnFrame>
  void read(std::span<const uint8_t> bytes, OnFrame on_frame) {
    while (!bytes.empty()) {
      const auto part = bytes.first(std::min(bytes.size(), wanted_ - partial_.size()));
      partial_.insert(partial_.end(), part.begin(), part.end());
      bytes = bytes.subspan(part.size());
      if (partial_.size() < wanted_) return;
      if (in_body_) {
        on_frame(std::exchange(partial_, {}));
        wanted_ = kHeaderBytes;
      } else {
        std::memcpy(&wanted_, partial_.data(), kHeaderBytes);
        check(wanted_ > 0 && wanted_ <= kMaxFrameBytes, "a frame has a bound");
        partial_.clear();
        partial_.reserve(wanted_);
      }
      in_body_ = !in_body_;
    }
  }

 private:
  Bytes partial_;
  uint32_t wanted_ = kHeaderBytes;
  bool in_body_ = false;
};

}  // namespace plateau
