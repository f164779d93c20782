#include "cuda/driver.h"

#include <dlfcn.h>

#include <stdexcept>

namespace plateau::cuda {
namespace {

// Of CUdevice_attribute, in cuda.h.
constexpr int kMajorCapability = 75;
constexpr int kMinorCapability = 76;

// The arguments' types stand in for the declaration in cuda.h, so each must be exactly as it is there.
template <typename... Arguments>
int try_call(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) throw std::runtime_error("it found no NVIDIA driver (libcuda.so.1)");
  void* function = dlsym(driver, name);
  if (function == nullptr) throw std::runtime_error(std::string("the NVIDIA driver is too old for ") + name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

template <typename... Arguments>
void call(const char* name, Arguments... arguments) {
  const int error = try_call(name, arguments...);
  if (error == 0) return;
  const char* reason = nullptr;
  try_call("cuGetErrorString", error, &reason);
  throw std::runtime_error("CUDA error " + std::to_string(error) + " in " + name + ": " +
                           (reason != nullptr ? reason : "unknown"));
}

using Event = std::unique_ptr<void, void (*)(void*)>;

Event record_event(void* stream) {
  void* created = nullptr;
  call("cuEventCreate", &created, 0U);
  Event event(created, [](void* each) { try_call("cuEventDestroy_v2", each); });
  call("cuEventRecord", created, stream);
  return event;
}

}  // namespace

std::vector<int> card_architectures() {
  int count = 0;
  call("cuInit", 0U);
  call("cuDeviceGetCount", &count);
  std::vector<int> architectures;
  for (int index = 0; index < count; ++index) {
    int card = 0;
    int major = 0;
    int minor = 0;
    call("cuDeviceGet", &card, index);
    call("cuDeviceGetAttribute", &major, kMajorCapability, card);
    call("cuDeviceGetAttribute", &minor, kMinorCapability, card);
    architectures.push_back(10 * major + minor);
  }
  return architectures;
}

float milliseconds_on(void* stream, const std::function<void()>& enqueue) {
  const Event start = record_event(stream);
  enqueue();
  const Event end = record_event(stream);
  float milliseconds = 0;
  call("cuEventSynchronize", end.get());
  call("cuEventElapsedTime", &milliseconds, start.get(), end.get());
  return milliseconds;
}

KernelLibrary::KernelLibrary(const std::string& path)
    : library_(nullptr, [](void* library) { try_call("cuLibraryUnload", library); }) {
  void* library = nullptr;
  call("cuLibraryLoadFromFile", &library, path.c_str(), nullptr, nullptr, 0U, nullptr, nullptr, 0U);
  library_.reset(library);
  for (const char* name : {"attend_64", "attend_128", "attend_256", "merge_pieces"})
    call("cuLibraryGetKernel", &kernels_[name], library, name);
}

void KernelLibrary::launch(const Launch& launch, AttentionArguments arguments, void* stream) const {
  void* parameters[] = {&arguments};
  call("cuLaunchKernel", kernels_.at(launch.kernel), static_cast<unsigned>(launch.columns),
       static_cast<unsigned>(launch.rows), 1U, unsigned{kBlockThreads}, 1U, 1U, 0U, stream, +parameters,
       nullptr);
}

}  // namespace plateau::cuda
