// What a model is for, as its file tells: generating text, or giving one vector for a prompt.
#pragma once

#include <llama.h>

#include "core/shape.h"

namespace plateau {

struct ModelTask {
  Pooling pooling = Pooling::kNone;
  // What llama.cpp puts at the end of an encoder's graph.
  enum llama_pooling_type head = LLAMA_POOLING_TYPE_NONE;
  // A reranker's vector is its scores.
  int vector_width = 0;
  // Why Plateau cannot run it, if it cannot.
  const char* problem = nullptr;
};

ModelTask task_of(const llama_model& model);

}  // namespace plateau
