#include "cpu/float_matrix.h"

#include <algorithm>
#include <vector>

#include "core/check.h"

namespace plateau {
namespace {

template <typename Element>
void transpose_panels(const FloatMatrix& matrix) {
  std::vector<Element> rows(size_t{kFloatPanelRows} * matrix.columns);
  for (int panel = 0; panel < matrix.rows / kFloatPanelRows; ++panel) {
    Element* next = reinterpret_cast<Element*>(matrix.data) + panel * rows.size();
    std::copy_n(next, rows.size(), rows.begin());
    for (int column = 0; column < matrix.columns; ++column) {
      for (int row = 0; row < kFloatPanelRows; ++row) *next++ = rows[row * matrix.columns + column];
    }
  }
}

}  // namespace

void FloatMatrix::pack() const {
  check(fills_panels(), "a matrix of floats is packed only if it fills its panels");
  if (type == FloatType::kF32)
    transpose_panels<float>(*this);
  else
    transpose_panels<Half>(*this);
}

}  // namespace plateau
