// What a model is for, as its file tells: generating text, or giving one vector for a prompt.
#pragma once

#include <llama.h>

#include "core/shape.h"

namespace plateau {

struct ModelTask {
  Pooling pooling = Pooling::kNone;
  // What llama.cpp puts at the end of an encoder's graph. For a decoder, RANK or NONE.
  enum llama_pooling_type head = LLAMA_POOLING_TYPE_NONE;
  // The values of a reranker's vector add up to its score.
  int vector_width = 0;
  // Why Plateau cannot run it, if it cannot.
  const char* problem = nullptr;
};

ModelTask task_of(const llama_model& model);

// A decoder's score is the dot product of its head and its last token's vector. This multiplies the last
// norm's weights by the head, so the model runs as any embedder does. It does nothing to other models. Call
// it once, before the weights are packed.
void fold_score_head(llama_model& model);

}  // namespace plateau
