#include "llama/internals/recurrent_nodes.h"

#include <ggml-impl.h>

#include <cmath>
#include <utility>

#include "llama/internals/nodes.h"
#include "llama/internals/tensors.h"

namespace plateau {
namespace {

// Each node's sources. Rewiring adds kHistories, kBiases and kD.
enum ConvolutionSource : uint8_t { kInputs, kTaps, kHistories, kBiases };
enum DeltaNetSource : uint8_t { kQueries, kKeys, kValues, kLogDecays, kBetas, kMatrices };
enum ScanSource : uint8_t { kScanStates, kX, kDt, kA, kB, kC, kScanRows, kD };
// Options that ggml leaves unused.
enum OwnOption : uint8_t { kIsRewired = 4, kHasSilu, kNormalizes, kNormEpsilon };

bool has_option(const ggml_tensor& node, OwnOption option) {
  return ggml_get_op_params_i32(&node, option) != 0;
}
void set_option(ggml_tensor& node, OwnOption option) { ggml_set_op_params_i32(&node, option, 1); }

// The rows of states that this tensor is a copy from, or null.
ggml_tensor* gathered_from(const ggml_tensor* copy) {
  const ggml_tensor* gather = copy->view_src;
  const bool is_copy = gather != nullptr && gather->op == GGML_OP_GET_ROWS && is_state(gather->src[0]);
  return is_copy ? gather->src[0]->view_src : nullptr;
}

// The tensor is [width, heads, tokens].
bool has_adjacent_heads(const ggml_tensor* tensor) {
  return stride(tensor, 0) == 1 && std::cmp_equal(stride(tensor, 1), tensor->ne[0]);
}

// ggml's convolution reads each channel's history, joined to its inputs once those are transposed.
bool suits_convolution(const ggml_tensor& node) {
  const ggml_tensor* joined = node.src[kInputs];
  const ggml_tensor* taps = node.src[kTaps];
  return joined->op == GGML_OP_CONCAT && gathered_from(joined->src[0]) != nullptr &&
         joined->src[1]->op == GGML_OP_TRANSPOSE && stride(joined->src[1], 1) == 1 && is_dense_floats(taps) &&
         taps->ne[0] >= CausalConvolution::kFewestTaps && taps->ne[0] <= CausalConvolution::kMostTaps &&
         taps->ne[1] % CausalConvolution::kWidthMultiple == 0;
}

bool suits_delta_net(const ggml_tensor& node) {
  return gathered_from(node.src[kMatrices]) != nullptr && node.src[kLogDecays]->ne[0] == 1 &&
         node.src[kValues]->ne[0] % GatedDeltaNet::kWidthMultiple == 0 &&
         std::all_of(&node.src[kQueries], &node.src[kValues] + 1, has_adjacent_heads);
}

// Mamba-1 has a decay for each element of a state, and heads of one.
bool suits_scan(const ggml_tensor& node) {
  return is_state(node.src[kScanStates]) && is_dense_floats(node.src[kA]) && node.src[kA]->ne[0] == 1 &&
         node.src[kX]->ne[0] % SsmScan::kHeadWidthMultiple == 0 &&
         node.src[kB]->ne[0] % SsmScan::kStateWidthMultiple == 0;
}

// The last of the convolution, its biases and its SiLU takes the place of all three.
void rewire_convolution(ggml_cgraph& graph, int index) {
  const ggml_tensor* joined = graph.nodes[index]->src[kInputs];
  ggml_tensor* taps = graph.nodes[index]->src[kTaps];
  ggml_tensor* biases = nullptr;
  if (ggml_can_fuse(&graph, index, {GGML_OP_SSM_CONV, GGML_OP_ADD})) {
    ggml_tensor* added = graph.nodes[index + 1]->src[1];
    if (is_dense_floats(added) && added->op == GGML_OP_NONE && ggml_is_vector(added) &&
        added->ne[0] == taps->ne[1]) {
      biases = added;
      ++index;
    }
  }
  const bool has_silu = ggml_can_fuse(&graph, index, {graph.nodes[index]->op, GGML_OP_UNARY}) &&
                        ggml_get_unary_op(graph.nodes[index + 1]) == GGML_UNARY_OP_SILU;
  ggml_tensor& node = *graph.nodes[has_silu ? index + 1 : index];
  node.op = GGML_OP_SSM_CONV;
  node.src[kInputs] = joined->src[1]->src[0];
  node.src[kTaps] = taps;
  node.src[kHistories] = gathered_from(joined->src[0]);
  node.src[kBiases] = biases;
  set_option(node, kIsRewired);
  if (has_silu) set_option(node, kHasSilu);
}

// llama.cpp divides a head by its length in two nodes: an RMS norm, and a scale of 1 / sqrt(width). This
// gives what is added to the sum of squares, or nothing for any other tensor.
std::optional<float> length_epsilon(const ggml_tensor* scaled) {
  if (scaled->op != GGML_OP_SCALE || scaled->src[0]->op != GGML_OP_RMS_NORM) return std::nullopt;
  const auto width = static_cast<float>(scaled->ne[0]);
  const bool gives_unit_length = std::abs(ggml_get_op_params_f32(scaled, 0) * std::sqrt(width) - 1) < 1e-6F &&
                                 ggml_get_op_params_f32(scaled, 1) == 0;
  if (!gives_unit_length || !has_adjacent_heads(scaled->src[0]->src[0])) return std::nullopt;
  return ggml_get_op_params_f32(scaled->src[0], 0) * width;
}

void rewire_delta_net(ggml_tensor& node) {
  node.src[kMatrices] = gathered_from(node.src[kMatrices]);
  set_option(node, kIsRewired);
  const std::optional<float> epsilon = length_epsilon(node.src[kQueries]);
  if (!epsilon || epsilon != length_epsilon(node.src[kKeys])) return;
  for (const int source : {kQueries, kKeys}) node.src[source] = node.src[source]->src[0]->src[0];
  set_option(node, kNormalizes);
  ggml_set_op_params_f32(&node, kNormEpsilon, *epsilon);
}

// Mamba-2 adds x * D to the scan's outputs. The scan takes that over, and the sum becomes a view of them.
void fold_skip_connection(ggml_tensor& sum) {
  ggml_tensor* scan = sum.src[0]->view_src;
  const ggml_tensor* skipped = sum.src[1];
  if (scan == nullptr || scan->op != GGML_OP_SSM_SCAN || sum.src[0]->view_offs != 0 ||
      skipped->op != GGML_OP_MUL || skipped->src[0] != scan->src[kX] || !is_dense_floats(skipped->src[1]) ||
      !ggml_are_same_shape(skipped->src[1], scan->src[kA])) {
    return;
  }
  scan->src[kD] = skipped->src[1];
  sum = *sum.src[0];
}

bool is_rewired(const ggml_tensor& node, ggml_op op) { return node.op == op && has_option(node, kIsRewired); }

}  // namespace

bool is_recurrence(const ggml_tensor& node) {
  return node.op == GGML_OP_SSM_CONV || node.op == GGML_OP_GATED_DELTA_NET || node.op == GGML_OP_SSM_SCAN;
}

bool can_update_in_place(const ggml_tensor& node) {
  if (node.op == GGML_OP_SSM_CONV) return suits_convolution(node);
  return node.op == GGML_OP_GATED_DELTA_NET ? suits_delta_net(node) : suits_scan(node);
}

void rewire_recurrence(ggml_cgraph& graph, int index) {
  ggml_tensor& node = *graph.nodes[index];
  if (node.op == GGML_OP_SSM_CONV && !has_option(node, kIsRewired)) rewire_convolution(graph, index);
  if (node.op == GGML_OP_GATED_DELTA_NET) rewire_delta_net(node);
  if (node.op == GGML_OP_SSM_SCAN) set_option(node, kIsRewired);
  if (node.op == GGML_OP_ADD) fold_skip_connection(node);
}

// Inputs and outputs are [channels, tokens].
std::optional<CausalConvolution> as_convolution(const ggml_tensor& node) {
  if (!is_rewired(node, GGML_OP_SSM_CONV)) return std::nullopt;
  return CausalConvolution{
      .states = rows_of<float>(node.src[kHistories]),
      .channels = size(&node, 0),
      .taps = size(node.src[kTaps], 0),
      .weights = data_of<const float>(node.src[kTaps]),
      .biases = data_of<const float>(node.src[kBiases]),
      .silu = has_option(node, kHasSilu),
      .inputs = rows_of<const float>(node.src[kInputs]),
      .outputs = rows_of<float>(&node),
  };
}

// Sources are [width, heads, tokens]. The result starts with a row for each token.
std::optional<GatedDeltaNet> as_delta_net(const ggml_tensor& node) {
  if (!is_rewired(node, GGML_OP_GATED_DELTA_NET)) return std::nullopt;
  const auto by_token = [&](int source) { return rows_of<const float>(node.src[source], 2); };
  return GatedDeltaNet{
      .states = rows_of<float>(node.src[kMatrices]),
      .heads = size(node.src[kValues], 1),
      .key_heads = size(node.src[kKeys], 1),
      .width = size(node.src[kValues], 0),
      .norm_epsilon = has_option(node, kNormalizes)
                          ? std::optional(ggml_get_op_params_f32(&node, kNormEpsilon))
                          : std::nullopt,
      .queries = by_token(kQueries),
      .keys = by_token(kKeys),
      .values = by_token(kValues),
      .log_decays = by_token(kLogDecays),
      .betas = by_token(kBetas),
      .outputs = rows_of<float>(&node),
  };
}

// x, B and C are [width, heads or groups, tokens], and dt is [heads, tokens]. The result starts as x does.
std::optional<SsmScan> as_scan(const ggml_tensor& node) {
  if (!is_rewired(node, GGML_OP_SSM_SCAN)) return std::nullopt;
  const ggml_tensor* x = node.src[kX];
  return SsmScan{
      .states = rows_of<float>(node.src[kScanStates]->view_src),
      .heads = size(x, 1),
      .groups = size(node.src[kB], 1),
      .head_width = size(x, 0),
      .state_width = size(node.src[kB], 0),
      .a = data_of<const float>(node.src[kA]),
      .d = data_of<const float>(node.src[kD]),
      .x = rows_of<const float>(x, 2),
      .dt = rows_of<const float>(node.src[kDt]),
      .b = rows_of<const float>(node.src[kB], 2),
      .c = rows_of<const float>(node.src[kC], 2),
      .outputs = {data_of<float>(&node), static_cast<size_t>(x->ne[0] * x->ne[1])},
  };
}

}  // namespace plateau
