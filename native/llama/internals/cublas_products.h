// Which products of quantized weights go to cuBLAS. ggml would take its own 8-bit kernel at any width, and on
// some cards a wide step is faster if each matrix is unpacked to BF16, in the scratch pool, and multiplied
// there.
#pragma once

#include <ggml.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

namespace plateau {

class CublasProducts {
 public:
  // Those of the files that Plateau picks or makes by default. The trial at start-up tries each.
  static constexpr std::array kTypes{GGML_TYPE_Q8_0, GGML_TYPE_Q4_1, GGML_TYPE_Q4_K, GGML_TYPE_Q6_K};

  // None.
  CublasProducts() = default;
  // Those of at least `least_width` tokens. `widest` is the graph of the widest step.
  CublasProducts(int least_width, ggml_cgraph& widest);

  bool takes(ggml_type weights, int64_t width) const {
    return width >= least_width_ && std::ranges::find(kTypes, weights) != kTypes.end();
  }
  // Has those nodes compute in BF16, with sums in F32. ggml's default is F16, in which a sum can overflow.
  void set_precision(ggml_cgraph& graph) const;
  // What the largest of them takes of the scratch pool.
  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  bool takes(const ggml_tensor& node) const;

  int64_t least_width_ = std::numeric_limits<int64_t>::max();
  int64_t scratch_bytes_ = 0;
};

}  // namespace plateau
