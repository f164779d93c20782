#include "wire/event_writer.h"

#include <array>
#include <utility>

#include "core/probes.h"

namespace plateau {
namespace {

// MessagePack's type bytes.
constexpr uint8_t kSmallMap = 0x80;
constexpr uint8_t kNil = 0xC0;
constexpr uint8_t kBinary32 = 0xC6;
constexpr uint8_t kInt64 = 0xD3;
constexpr uint8_t kString16 = 0xDA;

constexpr size_t kFlushBytes = 64 << 10;
constexpr int kScoreRowsPerFrame = 256;
constexpr size_t kFieldBytes = 4096;

constexpr std::array<std::string_view, 4> kEndings{"completed", "cancelled", "refused", "failed"};

}  // namespace

EventWriter::EventWriter(const Shape& shape, Sink sink) : sink_(std::move(sink)), buffer_(bytes_for(shape)) {
  buffer_.clear();
}

size_t EventWriter::bytes_for(const Shape& shape) {
  return kFlushBytes + kFieldBytes + shape.context * sizeof(Token) +
         (shape.vector_width + kMaxProbes) * sizeof(float) +
         kScoreRowsPerFrame * Scores::row_bytes(shape.max_top_logprobs);
}

void EventWriter::flush() {
  if (!buffer_.empty()) sink_(buffer_);
  buffer_.clear();
}

void EventWriter::admitted(JobId id) {
  begin(id, 1);
  put_field("event", "admitted");
  end();
}

void EventWriter::wants_pixels(JobId id, int image, int slot) {
  begin(id, 3);
  put_field("event", "pixels");
  put_field("image", image);
  put_field("slot", slot);
  end();
}

void EventWriter::prompt_scored(JobId id, const Scores& scores) {
  for (int row = 0; row < scores.size(); row += kScoreRowsPerFrame) {
    begin(id, 2);
    put_field("event", "scores");
    put("scores");
    put_scores(scores.rows(row, std::min(row + kScoreRowsPerFrame, scores.size())));
    end();
  }
}

void EventWriter::progressed(JobId id, const Progress& progress) {
  begin(id, 6);
  put_field("event", "progress");
  put_field("choice", progress.choice);
  put_field("tokens", std::as_bytes(progress.tokens));
  put_field("settledBytes", progress.settled_bytes);
  put("scores");
  if (progress.scores)
    put_scores(*progress.scores);
  else
    put_nil();
  put("finish");
  if (progress.finish == Finish::kNone)
    put_nil();
  else
    put(progress.finish == Finish::kStop ? "stop" : "length");
  end();
}

void EventWriter::measured(JobId id, std::span<const float> values) {
  begin(id, 2);
  put_field("event", "measured");
  put_field("values", std::as_bytes(values));
  end();
}

void EventWriter::ended(JobId id, const Outcome& outcome, const Receipt& receipt) {
  begin(id, 1);
  put("result");
  put_map(13);
  put_field("ending", kEndings[static_cast<size_t>(outcome.ending)]);
  put_field("code", outcome.code);
  put_field("message", outcome.message);
  put_field("kvTokensReserved", receipt.kv_tokens_reserved);
  put_field("kvTokensPeak", receipt.kv_tokens_peak);
  put_field("kvTokensShared", receipt.kv_tokens_shared);
  put_field("kvTokensKept", receipt.kv_tokens_kept);
  put_field("kvBytesPeak", receipt.kv_bytes_peak);
  put_field("stateBytesReserved", receipt.state_bytes_reserved);
  put_field("scratchBytesPeak", receipt.scratch_bytes_peak);
  put_field("imagesEncoded", receipt.images_encoded);
  put_field("imageBytesPeak", receipt.image_bytes_peak);
  put_field("retainedBytes", receipt.retained_bytes);
  end();
}

void EventWriter::begin(JobId id, uint8_t other_fields) {
  frame_start_ = buffer_.size();
  buffer_.resize(frame_start_ + kHeaderBytes);
  put_map(1 + other_fields);
  put_field("id", static_cast<int64_t>(id));
}

void EventWriter::end() {
  seal_frame(buffer_, frame_start_);
  if (buffer_.size() >= kFlushBytes) flush();
}

void EventWriter::put_scores(const Scores& scores) {
  put_map(3);
  put_field("logprobs", std::as_bytes(scores.logprobs));
  put_field("topTokens", std::as_bytes(scores.top_tokens));
  put_field("topLogprobs", std::as_bytes(scores.top_logprobs));
}

void EventWriter::put_map(uint8_t fields) { buffer_.push_back(kSmallMap | fields); }

void EventWriter::put_nil() { buffer_.push_back(kNil); }

void EventWriter::put_header(uint8_t type, uint64_t value, int value_bytes) {
  buffer_.push_back(type);
  while (value_bytes-- > 0) buffer_.push_back(static_cast<uint8_t>(value >> (8 * value_bytes)));
}

void EventWriter::put(std::string_view text) {
  put_header(kString16, text.size(), 2);
  buffer_.insert(buffer_.end(), text.begin(), text.end());
}

void EventWriter::put(int64_t number) { put_header(kInt64, static_cast<uint64_t>(number), 8); }

void EventWriter::put(std::span<const std::byte> data) {
  put_header(kBinary32, data.size(), 4);
  const auto* bytes = reinterpret_cast<const uint8_t*>(data.data());
  buffer_.insert(buffer_.end(), bytes, bytes + data.size());
}

}  // namespace plateau
