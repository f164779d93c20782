#include "cpu/row_operations.h"

#include <cmath>

namespace plateau {
namespace {

void write_angles(const RopeAngles& angles, int token, float* cosines, float* sines) {
  const int pairs = angles.width / 2;
  const double step = std::pow(double{angles.base}, -1.0 / pairs);
  double angle = angles.positions[token] * double{angles.position_scale};
  for (int pair = 0; pair < pairs; ++pair, angle *= step) {
    const double divided = angles.divisors != nullptr ? angle / angles.divisors[pair] : angle;
    const int first = angles.neighbours ? 2 * pair : pair;
    const int second = angles.neighbours ? first + 1 : first + pairs;
    cosines[first] = cosines[second] = static_cast<float>(std::cos(divided)) * angles.magnitude;
    sines[second] = static_cast<float>(std::sin(divided)) * angles.magnitude;
    sines[first] = -sines[second];
  }
}

}  // namespace

void RmsNorm::run(Workspace& workspace, Thread thread) const {
  for (int row = thread.begin(rows); row < thread.end(rows); ++row)
    workspace.kernels.rms_norm(inputs[row], weights, width, epsilon, outputs[row]);
}

void LayerNorm::run(Workspace& workspace, Thread thread) const {
  for (int row = thread.begin(rows); row < thread.end(rows); ++row)
    workspace.kernels.layer_norm(inputs[row], weights, biases, width, epsilon, outputs[row]);
}

void Gelu::run(Workspace& workspace, Thread thread) const {
  for (int row = thread.begin(rows); row < thread.end(rows); ++row)
    workspace.kernels.gelu(inputs[row], width, outputs[row]);
}

void Rope::run(Workspace& workspace, Thread thread) const {
  const size_t width = angles.width;
  for (int token = thread.begin(angles.tokens); token < thread.end(angles.tokens); ++token) {
    float* cosines = &workspace.angles[2 * width * token];
    float* sines = cosines + width;
    if (!angles_are_ready) write_angles(angles, token, cosines, sines);
    for (int head = 0; head < heads; ++head) {
      workspace.kernels.rotate(inputs[token] + head * input_head_stride, cosines, sines, angles.width,
                               angles.neighbours, outputs[token] + head * width);
    }
  }
}

}  // namespace plateau
