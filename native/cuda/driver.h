// The few calls that Plateau makes to NVIDIA's driver itself. The driver is found when first needed, so the
// addon builds and runs with no part of CUDA.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/step_plan.h"

namespace plateau::cuda {

// Each card's compute capability, such as 90. Throws, with the reason, if the driver gives none.
std::vector<int> card_architectures();

// How long the card takes for what `enqueue` adds to the stream, by the card's own clock. Waits for that
// work.
float milliseconds_on(void* stream, const std::function<void()>& enqueue);

// The attention kernels, from a file that nvcc has built.
class KernelLibrary {
 public:
  // Throws if the driver refuses the file. It must outlast every CUDA graph that launches its kernels.
  explicit KernelLibrary(const std::string& path);

  // On the card that the stream belongs to. Throws if the driver refuses.
  void launch(const Launch& launch, AttentionArguments arguments, void* stream) const;

 private:
  std::unique_ptr<void, void (*)(void*)> library_;
  std::map<std::string_view, void*> kernels_;
};

}  // namespace plateau::cuda
