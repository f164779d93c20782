#include "llama/internals/device_logits.h"

#include <llama-context.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "llama/internals/members.h"

namespace plateau {
namespace {

// A GPU gives each window of a pooling to one thread or warp, so a row's peak is found in two rounds.
constexpr int kWindow = 256;

// The first window is cut short, so that the last ends with the row.
ggml_tensor* peaks_of(ggml_context* tensors, ggml_tensor* rows, int window) {
  const auto overhang = static_cast<float>((window - rows->ne[0] % window) % window);
  return ggml_pool_2d(tensors, rows, GGML_OP_POOL_MAX, window, 1, window, 1, overhang, 0);
}

}  // namespace

DeviceLogits::DeviceLogits(llama_context& context, const Shape& shape)
    : context_(context),
      rows_(shape.step_tokens),
      is_copied_(shape.step_outputs),
      tokens_(shape.step_outputs),
      ties_(shape.step_outputs),
      sums_(shape.step_outputs) {}

size_t DeviceLogits::bytes() const {
  return rows_.size() * sizeof(int) + tokens_.size() * (sizeof(bool) + sizeof(Token) + 2 * sizeof(float));
}

void DeviceLogits::add_nodes(ggml_context& tensors, ggml_cgraph& graph, ggml_tensor& logits) {
  // In three dimensions, because a pooling must have a height, and a step may have no rows.
  ggml_tensor* rows = ggml_reshape_3d(&tensors, &logits, logits.ne[0], 1, logits.ne[1]);
  ggml_tensor* window_peaks = peaks_of(&tensors, rows, kWindow);
  ggml_tensor* peak = peaks_of(&tensors, window_peaks, static_cast<int>(window_peaks->ne[0]));
  // 0 for a token at the peak, and -1 for each below it.
  ggml_tensor* signs = ggml_sgn(&tensors, ggml_sub(&tensors, rows, peak));
  const auto others = static_cast<float>(logits.ne[0] - 1);
  nodes_ = {&logits, ggml_argmax(&tensors, &logits),
            ggml_scale_bias(&tensors, ggml_sum_rows(&tensors, signs), 1, others),
            ggml_sum_rows(&tensors, &logits)};
  for (ggml_tensor* node : {nodes_.logits, nodes_.token, nodes_.ties, nodes_.sum}) {
    ggml_set_output(node);
    if (node->view_src != nullptr) ggml_set_output(node->view_src);
    ggml_build_forward_expand(&graph, node);
  }
}

void DeviceLogits::follow_step(std::span<const StepToken> tokens, std::span<const int8_t> outputs) {
  has_summaries_ = false;
  std::fill(is_copied_.begin(), is_copied_.end(), false);
  // Adjacent rows go in one copy.
  int begin = 0;
  int row = 0;
  for (size_t at = 0; at < tokens.size(); ++at) {
    if (outputs[at] == 0) continue;
    rows_[at] = row++;
    if (!tokens[at].wants_logits || tokens[at].expects_likeliest)
      copy_rows(std::exchange(begin, row), row - 1);
  }
  copy_rows(begin, row);
}

// Into llama.cpp's own buffer for logits, which is pinned.
void DeviceLogits::copy_rows(int begin, int end) {
  if (begin == end) return;
  const ggml_tensor& logits = *nodes_.logits;
  ggml_backend_tensor_get_async(ggml_backend_sched_get_tensor_backend(scheduler_of(context_), nodes_.logits),
                                &logits, context_.get_logits() + begin * logits.ne[0], begin * logits.nb[1],
                                (end - begin) * logits.nb[1]);
  std::fill(is_copied_.begin() + begin, is_copied_.begin() + end, true);
  is_copying_ = true;
}

std::span<const float> DeviceLogits::logits(int index) {
  const int row = rows_[index];
  if (!is_copied_[row]) copy_rows(row, row + 1);
  if (std::exchange(is_copying_, false)) context_.synchronize();
  const int64_t width = nodes_.logits->ne[0];
  return {context_.get_logits() + row * width, static_cast<size_t>(width)};
}

void DeviceLogits::read_summaries() {
  context_.synchronize();
  ggml_backend_tensor_get(nodes_.token, tokens_.data(), 0, ggml_nbytes(nodes_.token));
  ggml_backend_tensor_get(nodes_.ties, ties_.data(), 0, ggml_nbytes(nodes_.ties));
  ggml_backend_tensor_get(nodes_.sum, sums_.data(), 0, ggml_nbytes(nodes_.sum));
}

// A GPU breaks a tie in no fixed way, and passes over a NaN. Such rows are left to the sampler. So is one in
// which no token is possible, since its count of ties is -1.
std::optional<Token> DeviceLogits::likeliest(int index) {
  if (!std::exchange(has_summaries_, true)) read_summaries();
  const int row = rows_[index];
  return ties_[row] == 0 && !std::isnan(sums_[row]) ? std::optional(tokens_[row]) : std::nullopt;
}

}  // namespace plateau
