// Writes the engine's reports as frames. It packs them by hand into one buffer, since a step may not
// allocate.
#pragma once

#include <functional>
#include <string_view>

#include "core/listener.h"
#include "core/shape.h"
#include "wire/frame.h"

namespace plateau {

class EventWriter final : public Listener {
 public:
  using Sink = std::function<void(std::span<const uint8_t> frames)>;

  EventWriter(const Shape& shape, Sink sink);
  static size_t bytes_for(const Shape& shape);

  // Frames gather until this is called, or until there are many.
  void flush();

  void admitted(JobId id) override;
  void wants_pixels(JobId id, int image, int slot) override;
  void prompt_scored(JobId id, const Scores& scores) override;
  void progressed(JobId id, const Progress& progress) override;
  void measured(JobId id, std::span<const float> values) override;
  void ended(JobId id, const Outcome& outcome, const Receipt& receipt) override;

 private:
  void begin(JobId id, uint8_t other_fields);
  void end();
  void put_scores(const Scores& scores);
  void put_map(uint8_t fields);
  void put_nil();
  void put_header(uint8_t type, uint64_t value, int value_bytes);
  void put(std::string_view text);
  void put(int64_t number);
  void put(std::span<const std::byte> data);

  template <typename Value>
  void put_field(std::string_view name, Value value) {
    put(name);
    put(value);
  }

  Sink sink_;
  Bytes buffer_;
  size_t frame_start_ = 0;
};

}  // namespace plateau
