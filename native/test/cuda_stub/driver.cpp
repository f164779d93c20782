// The driver's calls: those of the plug-in's scratch pool, and those that native/cuda/driver.cpp makes. They
// are compiled against NVIDIA's declarations, which that file is not.
#include <cuda.h>
#include <sys/mman.h>

#include <fstream>
#include <iterator>
#include <utility>

#include "test/cuda/emulator.h"
#include "test/cuda_stub/card.h"

using stub::card;

struct CUkern_st {
  std::string name;
  bool was_launched = false;
};

struct CUevent_st {
  double clock_ms = 0;
};

struct CUlib_st {
  std::string file;
  std::map<std::string, CUkern_st> kernels;
};

CUresult cuInit(unsigned flags) { return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = stub::error_text(error);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = stub::gpu_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const std::map<CUdevice_attribute, int> values{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1}};
  *value = values.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *bytes = 2 << 20;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/, CUdeviceptr /*wanted*/,
                             unsigned long long /*flags*/) {
  void* range = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  card().allocations[static_cast<std::byte*>(range)] = {bytes, card().device, false};
  *address = reinterpret_cast<CUdeviceptr>(range);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* /*handle*/, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  card().used_bytes[properties->location.id] += bytes;
  stub::log("pool", std::to_string(bytes));
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  card().used_bytes[card().allocations.at(reinterpret_cast<std::byte*>(address)).device] -= bytes;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  *event = new CUevent_st;
  return flags == CU_EVENT_DEFAULT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  event->clock_ms = card().clock_ms;
  return card().streams.contains(stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventSynchronize(CUevent /*event*/) { return CUDA_SUCCESS; }

// The header names a second version, which drivers before 12.8 lack. Every driver has the first.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  *milliseconds = static_cast<float>(end->clock_ms - start->clock_ms);
  return CUDA_SUCCESS;
}

// The file must be one that nvcc built, and must have each kernel, though it is their source that will run.
CUresult cuLibraryLoadFromFile(CUlibrary* library, const char* path, CUjit_option* /*options*/,
                               void** /*values*/, unsigned options, CUlibraryOption* /*library_options*/,
                               void** /*library_values*/, unsigned library_options) {
  std::ifstream stream(path, std::ios::binary);
  const std::string file(std::istreambuf_iterator<char>(stream), {});
  if (!file.starts_with("\x50\xED\x55\xBA") || options + library_options > 0) return CUDA_ERROR_INVALID_IMAGE;
  *library = new CUlib_st{file, {}};
  return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library) {
  delete library;
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  if (library->file.find(std::string(".text.") + name + '\0') == std::string::npos)
    return CUDA_ERROR_NOT_FOUND;
  *kernel = &(library->kernels[name] = {name});
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned columns, unsigned rows, unsigned layers,
                        unsigned threads, unsigned thread_rows, unsigned thread_layers, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  namespace cuda = plateau::cuda;
  const bool is_valid = columns > 0 && rows > 0 && rows <= 65'535 &&
                        layers * thread_rows * thread_layers == 1 && threads == cuda::kBlockThreads &&
                        shared_bytes == 0 && extra == nullptr;
  if (!is_valid || !card().streams.contains(stream)) return CUDA_ERROR_INVALID_VALUE;
  CUkern_st& kernel = *reinterpret_cast<CUkernel>(function);
  if (!std::exchange(kernel.was_launched, true)) stub::log("kernel", kernel.name);
  const cuda::Launch launch{kernel.name.c_str(), static_cast<int>(columns), static_cast<int>(rows)};
  stub::enqueue(stream, [launch, arguments = *static_cast<cuda::AttentionArguments*>(parameters[0])] {
    if (stub::has_contents(arguments.counts)) cuda::run_kernel(launch, arguments);
  });
  return CUDA_SUCCESS;
}
