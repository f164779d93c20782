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
      uncopied_(shape.step_tokens),
      part_(shape.step_tokens),
      copies_(static_cast<size_t>(shape.step_outputs) * output_width),
      outputs_(shape.step_tokens) {}

int StepSplitter::round_down(int tokens) const {
  return padding_ != nullptr ? *std::prev(std::ranges::upper_bound(padding_->widths.rungs(), tokens))
                             : tokens;
}

bool StepSplitter::run(std::span<const StepToken> tokens, Runner& runner) {
  singles_.clear();
  uncopied_.clear();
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
  for (const int index : uncopied_) {
    std::span<const float>& output = outputs_[index];
    check(copies_.size() + output.size() <= copies_.capacity(), "a step's outputs fit their copies");
    copies_.insert(copies_.end(), output.begin(), output.end());
    output = std::span(copies_).last(output.size());
  }
  uncopied_.clear();
  part_.clear();
  for (const int index : indices) part_.push_back(tokens[index]);
  if (!runner.run_part(part_)) return false;
  for (int at = 0; at < std::ssize(part_); ++at) {
    if (!part_[at].wants_logits) continue;
    outputs_[indices[at]] = runner.output_in_part(at);
    uncopied_.push_back(indices[at]);
  }
  return true;
}

}  // namespace plateau
