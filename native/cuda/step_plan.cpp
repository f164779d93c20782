#include "cuda/step_plan.h"

#include <algorithm>
#include <cstring>

#include "core/check.h"

namespace plateau::cuda {
namespace {

// Enough to fill the largest cards twice: 132 multiprocessors, each with four blocks.
constexpr int kWantedBlocks = 1024;
// Wider tiles come from prefill, which has blocks enough, and their partial results would be large.
constexpr int kMostSplitTokens = 4;
// Pieces are whole chunks for every head width.
constexpr int kPieceMultiple = 64;
constexpr size_t kPartialsAlignment = 256;

template <typename Number>
Number divide_up(Number count, Number unit) {
  return (count + unit - 1) / unit;
}

int tile_tokens(const StepPlan::Limits& limits) { return kTileRows / limits.group; }

// No piece is shorter than this share of all the step's positions. That bounds both the tiles that are split,
// and the tiles that splitting adds.
int wanted_tiles(const StepPlan::Limits& limits) {
  return divide_up(kWantedBlocks * limits.group, limits.heads);
}

int most_tiles(const StepPlan::Limits& limits, int step_tokens) {
  return std::min(step_tokens, limits.sequences + step_tokens / tile_tokens(limits)) + wanted_tiles(limits);
}

// Where each part starts in a GPU's memory. The counts come first.
struct Offsets {
  explicit Offsets(const StepPlan::Limits& limits)
      : merges(tiles + most_tiles(limits, limits.step_tokens) * sizeof(Tile)),
        tables(merges + wanted_tiles(limits) * sizeof(Merge)),
        partials(kPartialsAlignment * divide_up(tables + sizeof(Cell) * limits.sequences * limits.positions,
                                                kPartialsAlignment)) {}

  size_t tiles = sizeof(StepCounts);
  size_t merges;
  size_t tables;
  size_t partials;
};

}  // namespace

bool StepPlan::has_kernel(int width, int group) {
  return (width == 64 || width == 128 || width == 256) && group <= kTileRows;
}

size_t StepPlan::host_bytes(const Limits& limits) { return Offsets(limits).partials; }

size_t StepPlan::device_bytes(const Limits& limits) {
  const size_t partials = size_t{2} * wanted_tiles(limits) * kMostSplitTokens;
  return host_bytes(limits) + partials * limits.heads * (limits.width + kPartialExtras) * sizeof(float);
}

StepPlan::StepPlan(const Limits& limits) : limits_(limits), bytes_(host_bytes(limits)) {
  tiles_.reserve(most_tiles(limits, limits.step_tokens));
  merges_.reserve(wanted_tiles(limits));
}

void StepPlan::add_tiles(const TokenRun& run) {
  const size_t cells = run.first_position + run.tokens;
  const size_t offset = Offsets(limits_).tables + table_cells_ * sizeof(Cell);
  check(offset + cells * sizeof(Cell) <= bytes_.size(), "a sequence is in one place in a step");
  std::memcpy(&bytes_[offset], run.cells, cells * sizeof(Cell));
  for (int done = 0; done < run.tokens; done += tile_tokens(limits_)) {
    const int tokens = std::min(tile_tokens(limits_), run.tokens - done);
    tiles_.push_back({.first_token = run.first_token + done,
                      .tokens = tokens,
                      .first_position = run.first_position + done,
                      .table = static_cast<int32_t>(table_cells_),
                      .begin = 0,
                      .end = run.first_position + done + tokens,
                      .partial = Tile::kWhole});
  }
  table_cells_ += cells;
}

// A few long sequences would leave most of the card idle, and one long one would hold up the whole step.
void StepPlan::split_long_tiles() {
  int64_t positions = 0;
  for (const Tile& tile : tiles_) positions += tile.end;
  const auto share = static_cast<int>(divide_up<int64_t>(positions, wanted_tiles(limits_)));
  const int length = kPieceMultiple * divide_up(std::max(share, limits_.least_piece), kPieceMultiple);

  int partials = 0;
  for (size_t index = 0, whole_tiles = tiles_.size(); index < whole_tiles; ++index) {
    const Tile whole = tiles_[index];
    if (whole.end <= length || whole.tokens > kMostSplitTokens) continue;
    merges_.push_back({whole.first_token, whole.tokens, partials, divide_up(whole.end, length)});
    for (int begin = 0; begin < whole.end; begin += length, partials += whole.tokens) {
      Tile& piece = begin == 0 ? tiles_[index] : tiles_.emplace_back(whole);
      piece.begin = begin;
      piece.end = std::min(whole.end, begin + length);
      piece.partial = partials;
    }
  }
}

std::span<const std::byte> StepPlan::write(std::span<const TokenRun> runs) {
  tiles_.clear();
  merges_.clear();
  table_cells_ = 0;
  int step_tokens = 0;
  for (size_t index = 0; index < runs.size();) {
    // Runs are cut short for the CPU's threads, so join those of one sequence.
    TokenRun run = runs[index];
    while (++index < runs.size() && runs[index].cells == run.cells) run.tokens += runs[index].tokens;
    add_tiles(run);
    step_tokens += run.tokens;
  }
  split_long_tiles();
  check(step_tokens <= limits_.step_tokens && std::ssize(tiles_) <= most_tiles(limits_, step_tokens),
        "the grid has a row for every tile");
  // Blocks start in order, so the short ones fill the gaps at the end.
  std::ranges::sort(tiles_, [](const Tile& a, const Tile& b) { return a.end - a.begin > b.end - b.begin; });

  const Offsets offsets(limits_);
  const StepCounts counts{static_cast<int32_t>(tiles_.size()), static_cast<int32_t>(merges_.size())};
  std::memcpy(bytes_.data(), &counts, sizeof counts);
  std::ranges::copy(std::as_bytes(std::span(tiles_)), &bytes_[offsets.tiles]);
  std::ranges::copy(std::as_bytes(std::span(merges_)), &bytes_[offsets.merges]);
  return std::span(bytes_).first(offsets.tables + table_cells_ * sizeof(Cell));
}

void StepPlan::locate(AttentionArguments& arguments, std::byte* device_memory) const {
  const Offsets offsets(limits_);
  arguments.counts = reinterpret_cast<const StepCounts*>(device_memory);
  arguments.tiles = reinterpret_cast<const Tile*>(device_memory + offsets.tiles);
  arguments.merges = reinterpret_cast<const Merge*>(device_memory + offsets.merges);
  arguments.tables = reinterpret_cast<const Cell*>(device_memory + offsets.tables);
  arguments.partials = reinterpret_cast<float*>(device_memory + offsets.partials);
}

std::array<Launch, 2> StepPlan::launches(const AttentionArguments& arguments, int step_tokens) const {
  const char* attend = arguments.width == 64    ? "attend_64"
                       : arguments.width == 128 ? "attend_128"
                                                : "attend_256";
  const int most_merges = std::min(step_tokens, wanted_tiles(limits_));
  return {{{attend, arguments.kv_heads, most_tiles(limits_, step_tokens)},
           {"merge_pieces", arguments.heads, most_merges}}};
}

}  // namespace plateau::cuda
