#include "llama/step_splitter.h"

#include <algorithm>
#include <numeric>

#include "core/check.h"

namespace plateau {

size_t StepSplitter::bytes_for(const Shape& shape, int output_width) {
  return sizeof(float) * shape.step_outputs * output_width +
         shape.step_tokens * (3 * sizeof(int) + sizeof(StepToken) + sizeof(std::span<const float>));
}

StepSplitter::StepSplitter(const Shape& shape, int output_width, const cuda::Padding* padding)
    : padding_(padding),
      state_rows_(shape.sequences() + (padding != nullptr ? 1 : 0)),
      piece_(shape.step_tokens),
      singles_(shape.step_tokens),
      last_part_(shape.step_tokens),
      part_(shape.step_tokens),
      copies_(static_cast<size_t>(shape.step_outputs) * output_width),
      outputs_(shape.step_tokens) {}

int StepSplitter::round_down(int tokens) const {
  return padding_ != nullptr ? *std::prev(std::ranges::upper_bound(padding_->widths.rungs(), tokens))
                             : tokens;
}

bool StepSplitter::run(std::span<const StepToken> tokens, Runner& runner) {
  singles_.clear();
  last_part_.clear();
  copies_.clear();
  for (int begin = 0; begin < std::ssize(tokens); begin += static_cast<int>(piece_.size())) {
    int end = begin + 1;
    while (end < std::ssize(tokens) && tokens[end].sequence == tokens[begin].sequence) ++end;
    piece_.resize(round_down(end - begin));
    std::iota(piece_.begin(), piece_.end(), begin);
    if (piece_.size() == 1)
      singles_.push_back(begin);
    else if (!run_part(tokens, piece_, runner))
      return false;
  }
  for (std::span<const int> rest = singles_; !rest.empty();) {
    int count = static_cast<int>(rest.size());
    if (padding_ != nullptr && padding_->widths.round_up(count) > state_rows_) count = round_down(count);
    if (!run_part(tokens, rest.first(count), runner)) return false;
    rest = rest.subspan(count);
  }
  return true;
}

bool StepSplitter::run_part(std::span<const StepToken> tokens, std::span<const int> indices, Runner& runner) {
  for (int at = 0; at < std::ssize(last_part_); ++at) {
    if (!part_[at].wants_logits) continue;
    const std::span<const float> output = runner.output_in_part(at);
    check(copies_.size() + output.size() <= copies_.capacity(), "a step's outputs fit their copies");
    copies_.insert(copies_.end(), output.begin(), output.end());
    outputs_[last_part_[at]] = std::span(copies_).last(output.size());
  }
  last_part_.assign(indices.begin(), indices.end());
  part_.clear();
  for (const int index : indices) part_.push_back(tokens[index]);
  return runner.run_part(part_);
}

std::optional<int> StepSplitter::place_in_last_part(int index) const {
  const auto found = std::ranges::lower_bound(last_part_, index);
  if (found == last_part_.end() || *found != index) return std::nullopt;
  return static_cast<int>(found - last_part_.begin());
}

std::span<const float> StepSplitter::output(int index, Runner& runner) const {
  const std::optional<int> place = place_in_last_part(index);
  return place ? runner.output_in_part(*place) : outputs_[index];
}

}  // namespace plateau
