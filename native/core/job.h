// A running job. Apart from its request and probes, all that it points to lives in the arenas of its slots.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>

#include "core/checkpoint.h"
#include "core/constraint.h"
#include "core/listener.h"
#include "core/model.h"
#include "core/probes.h"
#include "core/request.h"
#include "core/text.h"
#include "sampler/random.h"

namespace plateau {

constexpr int kNoLogits = -1;
constexpr int kMostDraftTokens = 3;

// One choice, or one beam.
struct Sequence {
  SequenceId id = 0;
  // Room for the longest answer. Of the `generated`, the model has seen `fed`, and the listener `reported`.
  std::span<Token> tokens;
  int generated = 0;
  int fed = 0;
  int reported = 0;
  // With logprobs: how many further tokens its grammar has dictated. Each waits for its score.
  int dictated = 0;
  // Where the last step has the logits for its next token.
  int logits_index = kNoLogits;
  // Which of the generator's draws was made from them.
  int draw = 0;
  // Guesses at its next tokens, which that step ran too. Their logits follow `logits_index`.
  std::array<Token, kMostDraftTokens> draft{};
  int drafted = 0;
  // A probe has given it a cell of its own for the prompt's last token.
  bool owns_prompt_end = false;
  Finish finish = Finish::kNone;
  Random random;
  TextScanner text;
  Constraint* constraint = nullptr;

  std::span<const Token> answer() const { return tokens.first(generated); }
  int unfed() const { return finish == Finish::kNone ? generated - fed : 0; }
};

// What ImageEncoder keeps for a job.
struct JobImages {
  // Its place in the line for an image slot, and then in the line for the tower. Otherwise 0.
  uint64_t turn = 0;
  // Set while the prefill may take this tile's embeddings.
  const PromptTile* tile = nullptr;
  std::span<const float> embeddings;
  int encoded = 0;
  size_t peak_bytes = 0;

  void note_bytes(size_t bytes) { peak_bytes = std::max(peak_bytes, bytes); }

  // For a placeholder's position. Null until its tile has been encoded.
  const float* embedding_at(int position) const {
    if (tile == nullptr || position >= tile->end()) return nullptr;
    return &embeddings[(position - tile->start) * (embeddings.size() / tile->tokens)];
  }
};

class BeamSearch;

struct Job {
  std::unique_ptr<const Request> request;
  std::span<SequenceId> ids;
  std::span<Sequence*> sequences;
  BeamSearch* beams = nullptr;
  // What the decoder reads before it generates: the prompt, or an encoder-decoder's start token.
  std::span<const Token> prefix;
  // How much of it must be computed. The last token is needed only to generate.
  int prefill_cells = 0;
  // Past the prefill. Until then only the first sequence holds cells.
  bool generating = false;
  int shared_cells = 0;
  // Past the prefix: now, and at the most.
  int answer_cells = 0;
  int peak_answer_cells = 0;
  // Its last request for cells was refused. It sits out steps until another job has given some back.
  bool stalled = false;
  // Its prompt was in an encoder's step that gave a NaN, so it runs again in a step of its own.
  bool runs_alone = false;
  // Its answers have ended, and its caller has yet to send probes.
  bool awaits_probes = false;
  std::optional<Probes> probes;
  // For its probes, if the model has states.
  std::optional<Checkpoint> checkpoint;
  // The waiting jobs that arrived before this count have been searched for forks of its prompt.
  uint64_t arrivals_seen = 0;
  JobImages images;
  // The sum of its tokens' outputs so far, for mean pooling.
  std::span<float> vector;
  // Of its answers, in its owner's account: those that have been charged for, and those still expected.
  int64_t charged_tokens = 0;
  int64_t expected_tokens = 0;
  // The model's buffers, when it was admitted.
  int64_t first_buffer_bytes = 0;
  // Set when the job should leave the live batch.
  std::optional<Outcome> outcome;

  SequenceId lease() const { return ids[0]; }
  bool has_completed() const { return outcome && outcome->ending == Ending::kCompleted; }

  // Where a piece that would run to the position `end` has to stop.
  int piece_end(int end) const { return checkpoint ? checkpoint->limit(end) : end; }

  void add_answer_cells(int cells) {
    answer_cells += cells;
    peak_answer_cells = std::max(peak_answer_cells, answer_cells);
  }
};

}  // namespace plateau
