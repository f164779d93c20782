// The CUDA kernel's own source, compiled for the emulator.
#include <map>
#include <string_view>

#include "test/cuda/emulator.h"

#define __device__
#define __global__
#define __launch_bounds__(threads)
// One block runs at a time.
#define __shared__ static
#define __syncthreads synchronize_block
#define __expf fast_exponential
#include "cuda/kernel/attention.cu"

namespace plateau::cuda {

void run_kernel(const Launch& launch, const AttentionArguments& arguments) {
  const std::map<std::string_view, void (*)(AttentionArguments)> kernels{{"attend_64", attend_64},
                                                                         {"attend_128", attend_128},
                                                                         {"attend_256", attend_256},
                                                                         {"merge_pieces", merge_pieces}};
  // The rows past the step's count all end at once, so one of them stands for the rest.
  const bool merges = std::string_view(launch.kernel) == "merge_pieces";
  const int rows = std::min(launch.rows, 1 + (merges ? arguments.counts->merges : arguments.counts->tiles));
  run_grid(launch.columns, rows, [&, kernel = kernels.at(launch.kernel)] { kernel(arguments); });
}

}  // namespace plateau::cuda
