#include "llama/internals/model_task.h"

#include <llama-model.h>

#include <cstring>
#include <string>
#include <vector>

#include "core/check.h"

namespace plateau {
namespace {

// Many files of encoders name no pooling. They then get what sentence-transformers would give them.
ModelTask encoder_task(const llama_model& model) {
  enum llama_pooling_type head = model.hparams.pooling_type;
  const bool classifies = model.cls != nullptr || model.cls_out != nullptr;
  if (head <= LLAMA_POOLING_TYPE_NONE) head = classifies ? LLAMA_POOLING_TYPE_RANK : LLAMA_POOLING_TYPE_MEAN;
  if (head != LLAMA_POOLING_TYPE_RANK)
    return {Pooling::kWholePrompt, head, static_cast<int>(model.hparams.n_embd_out())};
  if (!classifies || model.hparams.n_cls_out != 1)
    return {.problem = "it is a classifier that does not give one score, so it cannot rerank."};
  return {Pooling::kWholePrompt, head, 1};
}

// llama.cpp's converter keeps the output rows of "yes" and "no". A classifier has one row.
bool has_score_rows(const llama_model& model) {
  if (model.cls_out == nullptr || model.hparams.n_embd_out() != model.hparams.n_embd) return false;
  return model.cls_out->ne[1] == 1 || model.classifier_labels == std::vector<std::string>{"yes", "no"};
}

ModelTask decoder_task(const llama_model& model) {
  const enum llama_pooling_type named = model.hparams.pooling_type;
  if (named <= LLAMA_POOLING_TYPE_NONE) return {};
  if (named == LLAMA_POOLING_TYPE_RANK) {
    // Our own import has done the work of fold_score_head.
    if (!has_score_rows(model) && !model.gguf_kv.contains("plateau.rerank.head_in_norm"))
      return {.problem = "it is a decoder that reranks, and its file has no head that gives one score."};
    return {Pooling::kLastToken, named, static_cast<int>(model.hparams.n_embd)};
  }
  if (named != LLAMA_POOLING_TYPE_LAST && named != LLAMA_POOLING_TYPE_MEAN)
    return {.problem = "it is a decoder that pools neither by its last token nor by the mean."};
  if (model.dense_2_out_layers != nullptr)
    return {.problem = "it is a decoder with layers after its pooling."};
  return {named == LLAMA_POOLING_TYPE_LAST ? Pooling::kLastToken : Pooling::kMean, LLAMA_POOLING_TYPE_NONE,
          static_cast<int>(model.hparams.n_embd_out())};
}

std::vector<float> floats_of(const ggml_tensor& tensor) {
  std::vector<std::byte> stored(ggml_nbytes(&tensor));
  ggml_backend_tensor_get(&tensor, stored.data(), 0, stored.size());
  std::vector<float> values(ggml_nelements(&tensor));
  if (tensor.type == GGML_TYPE_F32)
    std::memcpy(values.data(), stored.data(), stored.size());
  else
    ggml_get_type_traits(tensor.type)->to_float(stored.data(), values.data(), std::ssize(values));
  return values;
}

}  // namespace

void fold_score_head(llama_model& model) {
  const ModelTask task = task_of(model);
  if (task.pooling != Pooling::kLastToken || task.head != LLAMA_POOLING_TYPE_RANK || !has_score_rows(model))
    return;
  check(model.output_norm->type == GGML_TYPE_F32, "a norm's weights are F32");
  const std::vector<float> rows = floats_of(*model.cls_out);
  std::vector<float> norm = floats_of(*model.output_norm);
  const size_t width = norm.size();
  for (size_t at = 0; at < width; ++at) norm[at] *= rows[at] - (rows.size() > width ? rows[width + at] : 0);
  ggml_backend_tensor_set(model.output_norm, norm.data(), 0, width * sizeof(float));
}

ModelTask task_of(const llama_model& model) {
  const bool is_encoder = !model.hparams.causal_attn || !llama_model_has_decoder(&model);
  return is_encoder ? encoder_task(model) : decoder_task(model);
}

}  // namespace plateau
