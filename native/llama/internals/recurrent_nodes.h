// The nodes that advance a hybrid model's states: a causal convolution, a gated delta net and Mamba's scan.
//
// ggml's read a copy of a state, and give the new one as a result. Ours work on the rows of states
// themselves, so a node is first rewired to read those, and later read as one of our operations.
#pragma once

#include <ggml.h>

#include <optional>

#include "cpu/recurrences.h"

namespace plateau {

bool is_recurrence(const ggml_tensor& node);
// Whether one of our operations suits such a node, as llama.cpp built it.
bool can_update_in_place(const ggml_tensor& node);

// Before the graph has memory, for each of its nodes in order. Leaves other kinds of node alone. The small
// nodes around a recurrence are folded into it, and nothing then reads them. ggml can no longer run the
// graph.
void rewire_recurrence(ggml_cgraph& graph, int index);

// Each gives nothing unless the node has been rewired.
std::optional<CausalConvolution> as_convolution(const ggml_tensor& node);
std::optional<GatedDeltaNet> as_delta_net(const ggml_tensor& node);
std::optional<SsmScan> as_scan(const ggml_tensor& node);

}  // namespace plateau
