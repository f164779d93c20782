// Reads a ggml tensor's sizes and rows as our operations take them.
#pragma once

#include <ggml.h>

#include "cpu/workspace.h"

namespace plateau {

inline int size(const ggml_tensor* tensor, int axis) { return static_cast<int>(tensor->ne[axis]); }

// In elements.
inline size_t stride(const ggml_tensor* tensor, int axis) {
  return tensor->nb[axis] / ggml_type_size(tensor->type);
}

// Null for no tensor.
template <typename Element>
Element* data_of(const ggml_tensor* tensor) {
  return tensor != nullptr ? static_cast<Element*>(tensor->data) : nullptr;
}

template <typename Element>
Rows<Element> rows_of(const ggml_tensor* tensor, int axis = 1) {
  return {data_of<Element>(tensor), stride(tensor, axis)};
}

inline bool is_dense_floats(const ggml_tensor* tensor) {
  return tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor);
}

}  // namespace plateau
