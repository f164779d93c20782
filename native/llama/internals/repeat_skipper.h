// Makes the rehearsal's step cheap on a CPU.
#pragma once

#include <array>
#include <cstdint>
#include <set>

struct ggml_backend_sched;
struct ggml_cgraph;

namespace plateau {

// Nearly all of a step's time goes to matrix products, and every layer repeats the same few. A second product
// of the same types and sizes touches no memory that the first did not, apart from its weights, which are
// resident already. So it may write zeros instead.
class RepeatSkipper {
 public:
  // For a graph that is about to run. It is then of no use for a real step.
  void skip_in(ggml_cgraph& graph, ggml_backend_sched* scheduler);

 private:
  std::set<std::array<int64_t, 11>> seen_;
};

}  // namespace plateau
