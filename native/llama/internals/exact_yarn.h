// YaRN slows a head's low frequencies and leaves its high ones, with a ramp between them. ggml rounds the
// ramp's ends to whole pairs. gpt-oss was trained without that rounding, which turns one of its pairs 1.7
// times too fast.
//
// So we give such a rotation a divisor for each pair's frequency, which every back end applies, in place of
// YaRN.
#pragma once

#include <ggml-cpp.h>

#include <array>
#include <map>

struct llama_model;

namespace plateau {

class ExactYarn {
 public:
  // Whether the file says not to round. Files of gpt-oss from before that key existed say nothing.
  static bool is_wanted_by(const llama_model& model);

  // For a graph that has no memory yet. The divisors last as long as this object.
  void edit(ggml_cgraph& graph);

 private:
  struct Divisors {
    ggml_context_ptr context;
    ggml_backend_buffer_ptr buffer;
    ggml_tensor* tensor = nullptr;
  };

  static Divisors divisors_for(const ggml_tensor& rotation);

  // By a rotation's options, which layers with a window may have apart from the rest.
  std::map<std::array<int32_t, GGML_MAX_OP_PARAMS / sizeof(int32_t)>, Divisors> divisors_;
};

}  // namespace plateau
