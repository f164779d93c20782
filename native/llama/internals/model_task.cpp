#include "llama/internals/model_task.h"

#include <llama-model.h>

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

ModelTask decoder_task(const llama_model& model) {
  const enum llama_pooling_type named = model.hparams.pooling_type;
  if (named <= LLAMA_POOLING_TYPE_NONE) return {};
  if (named != LLAMA_POOLING_TYPE_LAST && named != LLAMA_POOLING_TYPE_MEAN)
    return {.problem = "it is a decoder that pools neither by its last token nor by the mean."};
  if (model.dense_2_out_layers != nullptr)
    return {.problem = "it is a decoder with layers after its pooling."};
  return {named == LLAMA_POOLING_TYPE_LAST ? Pooling::kLastToken : Pooling::kMean, LLAMA_POOLING_TYPE_NONE,
          static_cast<int>(model.hparams.n_embd_out())};
}

}  // namespace

ModelTask task_of(const llama_model& model) {
  const bool is_encoder = !model.hparams.causal_attn || !llama_model_has_decoder(&model);
  return is_encoder ? encoder_task(model) : decoder_task(model);
}

}  // namespace plateau
