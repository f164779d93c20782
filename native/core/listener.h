// What the engine reports. Every view is valid only during the call.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/request.h"
#include "sampler/scores.h"

namespace plateau {

enum class Finish : uint8_t { kNone, kStop, kLength };
enum class Ending : uint8_t { kCompleted, kCancelled, kRefused, kFailed };

// The next tokens of one choice.
struct Progress {
  int choice = 0;
  std::span<const Token> tokens;
  std::optional<Scores> scores;
  // How much of the choice's text is final.
  int64_t settled_bytes = 0;
  Finish finish = Finish::kNone;
};

struct Outcome {
  Ending ending = Ending::kCompleted;
  std::string_view code{};
  std::string_view message{};
};

constexpr Outcome kInvalidLogits{Ending::kFailed, "invalid_logits",
                                 "The model gave logits that are not numbers. Its weights may be damaged, or "
                                 "its values may overflow on this device."};

struct Receipt {
  int64_t kv_tokens_reserved = 0;
  int64_t kv_tokens_peak = 0;
  int64_t kv_tokens_shared = 0;
  int64_t kv_tokens_kept = 0;
  int64_t kv_bytes_peak = 0;
  int64_t state_bytes_reserved = 0;
  int64_t scratch_bytes_peak = 0;
  int64_t images_encoded = 0;
  int64_t image_bytes_peak = 0;
  int64_t retained_bytes = 0;
};

// src/addon/wire.ts describes these.
struct Stats {
  int64_t steps = 0;
  int64_t jobs_waiting = 0;
  int64_t jobs_running = 0;
  int64_t slots_used = 0;
  int64_t kv_tokens_used = 0;
  int64_t kv_tokens_kept = 0;
  int64_t state_bytes_used = 0;
  int64_t scratch_bytes_used = 0;
  int64_t prompt_tokens_computed = 0;
  int64_t prompt_tokens_shared = 0;
  int64_t images_encoded = 0;
  int64_t tokens_generated = 0;
  int64_t draft_tokens_accepted = 0;
  int64_t audit_failures = 0;
  bool waits_for_turn = false;
};

class Listener {
 public:
  virtual ~Listener() = default;
  virtual void admitted(JobId id) = 0;
  // Lends an image slot, for the pixels of one of the job's images. It must be handed back, even if the job
  // ends.
  virtual void wants_pixels(JobId id, int image, int slot) = 0;
  // In order, from the prompt's second token on.
  virtual void prompt_scored(JobId id, const Scores& scores) = 0;
  virtual void progressed(JobId id, const Progress& progress) = 0;
  // At most once: the prompt's embedding, or the log-probability of each probe or next token.
  virtual void measured(JobId id, std::span<const float> values) = 0;
  // Once for each job, and last.
  virtual void ended(JobId id, const Outcome& outcome, const Receipt& receipt) = 0;
};

}  // namespace plateau
