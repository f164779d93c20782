#include "llama/attention_node.h"

#include <ggml-impl.h>

#include <cstring>

#include "attention/attention.h"

namespace plateau {
namespace {

// What ggml keeps in the parameters of its node, and what we keep there instead.
enum Parameter : uint8_t { kScale, kMaxBias, kSoftCap };
struct Replacement {
  ggml_custom_op_params custom;
  float scale;
};

// Each of these is [width, tokens or cells, heads]. The mask is [cells, tokens].
struct Inputs {
  explicit Inputs(const ggml_tensor* node)
      : queries(node->src[0]),
        keys(node->src[1]),
        values(node->src[2]),
        mask(node->src[3]),
        sinks(node->src[4]) {}

  const ggml_tensor *queries, *keys, *values, *mask, *sinks;
};

template <typename T>
T* row(const ggml_tensor* tensor, int64_t second, int64_t third) {
  return reinterpret_cast<T*>(static_cast<char*>(tensor->data) + second * tensor->nb[1] +
                              third * tensor->nb[2]);
}

bool kernel_suits(const ggml_tensor* node) {
  const auto [queries, keys, values, mask, sinks] = Inputs(node);
  const auto is_plain = [](const ggml_tensor* tensor, ggml_type type) {
    return tensor != nullptr && tensor->type == type && tensor->nb[0] == ggml_type_size(type) &&
           tensor->ne[0] % HeadGroup::kWidthMultiple == 0 && tensor->ne[3] == 1;
  };
  return is_plain(queries, GGML_TYPE_F32) && is_plain(keys, GGML_TYPE_F16) &&
         is_plain(values, GGML_TYPE_F16) && is_plain(mask, GGML_TYPE_F16) && mask->ne[2] == 1 &&
         keys->ne[1] % HeadGroup::kCellMultiple == 0 && keys->ne[2] == values->ne[2] && sinks == nullptr &&
         ggml_get_op_params_f32(node, kScale) > 0 && ggml_get_op_params_f32(node, kMaxBias) == 0 &&
         ggml_get_op_params_f32(node, kSoftCap) == 0;
}

// From this many tokens on, ggml works in tiles. That reuses each key, which we can do only across shared
// heads.
bool tiles_are_faster(const ggml_tensor* node) {
  constexpr int kTileTokens = 64;
  const Inputs inputs(node);
  return inputs.queries->ne[1] >= kTileTokens && inputs.queries->ne[2] == inputs.keys->ne[2];
}

// Threads take turns over the tokens of one KV head, which keeps its cells in their caches.
void compute(ggml_tensor* node, int thread, int threads, void* /*unused*/) {
  const auto [queries, keys, values, mask, sinks] = Inputs(node);
  Replacement replacement;
  std::memcpy(&replacement, node->op_params, sizeof replacement);
  const Attend attend = supported_attention();
  const int64_t tokens = queries->ne[1];
  const int64_t sharing = queries->ne[2] / keys->ne[2];
  const int64_t groups = (sharing + HeadGroup::kMostHeads - 1) / HeadGroup::kMostHeads;

  for (int64_t task = thread; task < keys->ne[2] * groups * tokens; task += threads) {
    const int64_t token = task % tokens;
    const int64_t group = task / tokens;
    const int64_t kv_head = group / groups;
    const int64_t head = group * sharing / groups;
    attend({
        .heads = static_cast<int>((group + 1) * sharing / groups - head),
        .key_width = static_cast<int>(keys->ne[0]),
        .value_width = static_cast<int>(values->ne[0]),
        .scale = replacement.scale,
        .queries = row<float>(queries, token, head),
        .query_stride = queries->nb[2] / sizeof(float),
        .keys = row<Half>(keys, 0, kv_head),
        .key_stride = keys->nb[1] / sizeof(Half),
        .values = row<Half>(values, 0, kv_head),
        .value_stride = values->nb[1] / sizeof(Half),
        .mask = row<Half>(mask, token, 0),
        .cells = static_cast<int>(keys->ne[1]),
        .output = row<float>(node, head, token),
    });
  }
}

}  // namespace

void replace_attention(ggml_tensor* node) {
  if (node->op == GGML_OP_FLASH_ATTN_EXT && supported_attention() != nullptr && kernel_suits(node) &&
      !tiles_are_faster(node)) {
    const Replacement replacement{{compute, GGML_N_TASKS_MAX, nullptr}, ggml_get_op_params_f32(node, kScale)};
    node->op = GGML_OP_CUSTOM;
    ggml_set_op_params(node, &replacement, sizeof replacement);
  }
}

}  // namespace plateau
