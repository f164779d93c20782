// The runtime's calls about devices, kernels, streams and graphs.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <utility>

#include "test/cuda_stub/card.h"

using stub::card;
using stub::Graph;

namespace {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  void* stream;
} pending_launch;

struct Executable {
  Graph graph;
  // Its first launch after a capture is that step's own.
  bool is_fresh = true;
};

// As a driver that is older than the PTX in the kernel's plug-in.
cudaError_t load_kernel(const void* function) {
  static const std::string refused = stub::setting("CUDA_STUB_REFUSES_PTX_IN");
  Dl_info library{};
  const bool is_refused = !refused.empty() && dladdr(function, &library) != 0 &&
                          std::strstr(library.dli_fname, refused.c_str()) != nullptr;
  return is_refused ? cudaErrorUnsupportedPtxVersion : cudaSuccess;
}

cudaError_t launch(const void* function, void** arguments, void* stream) {
  if (const cudaError_t error = load_kernel(function); error != cudaSuccess) {
    card().last_error = error;
    return error;
  }
  stub::Kernel& kernel = card().kernels.at(function);
  stub::note_product_kernel(kernel.name, arguments);
  stub::skip_kernel(kernel, stream);
  return cudaSuccess;
}

}  // namespace

// What nvcc's generated code calls. No header that a host compiler can read declares these.
extern "C" {

void** __cudaRegisterFatBinary(void* code) { return static_cast<void**>(code); }

void __cudaRegisterFunction(void** /*code*/, const char* function, char* /*device_function*/,
                            const char* name) {
  card().kernels[function] = {name};
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  pending_launch = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  *grid = pending_launch.grid;
  *block = pending_launch.block;
  *shared_bytes = pending_launch.shared_bytes;
  *stream = pending_launch.stream;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                               size_t /*shared_bytes*/, cudaStream_t stream) {
  return launch(kernel, arguments, stream);
}

}  // extern "C"

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  return launch(function, arguments, config->stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                                        size_t /*shared_bytes*/, cudaStream_t stream) {
  return launch(function, arguments, stream);
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute /*attribute*/, int /*value*/) {
  return load_kernel(function);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  *attributes = {};
  attributes->ptxVersion = 90;
  return load_kernel(function);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function,
                                                                   int /*threads*/, size_t /*shared_bytes*/,
                                                                   unsigned /*flags*/) {
  *blocks = 2;
  return load_kernel(function);
}

cudaError_t cudaPeekAtLastError() { return static_cast<cudaError_t>(card().last_error); }
cudaError_t cudaGetLastError() { return static_cast<cudaError_t>(std::exchange(card().last_error, 0)); }
const char* cudaGetErrorString(cudaError_t error) { return stub::error_text(error); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = stub::gpu_count();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = card().device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  card().device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "Stub H100");
  properties->totalGlobalMem = stub::kCardBytes;
  properties->major = 9;
  properties->multiProcessorCount = 132;
  properties->warpSize = 32;
  properties->sharedMemPerBlock = 48 << 10;
  properties->sharedMemPerBlockOptin = 227 << 10;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  std::snprintf(id, size, "0000:%02x:00.0", device);
  return cudaSuccess;
}

// The plug-in asks only whether features are supported.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/, int /*device*/) {
  *value = 1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = reinterpret_cast<cudaStream_t>(new stub::Stream);
  card().streams.insert(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  card().uploads_by_stream.erase(stream);
  card().streams.erase(stream);
  delete reinterpret_cast<stub::Stream*>(stream);
  return cudaSuccess;
}

// A kernel's fault shows when its stream is next waited for.
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  stub::finish_uploads(stream);
  static const std::string fault_file = stub::setting("CUDA_STUB_FAULT");
  return !fault_file.empty() && unlink(fault_file.c_str()) == 0 ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = reinterpret_cast<cudaEvent_t>(&card());
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  reinterpret_cast<stub::Stream*>(stream)->capture = new Graph;
  stub::log("capture");
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const bool captures =
      card().streams.contains(stream) && reinterpret_cast<stub::Stream*>(stream)->capture != nullptr;
  *status = captures ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph =
      reinterpret_cast<cudaGraph_t>(std::exchange(reinterpret_cast<stub::Stream*>(stream)->capture, nullptr));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *executable = reinterpret_cast<cudaGraphExec_t>(new Executable{*reinterpret_cast<Graph*>(graph)});
  stub::log("graphs", std::to_string(++card().graphs));
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete reinterpret_cast<Executable*>(executable);
  --card().graphs;
  return cudaSuccess;
}

// A graph's kernels and their arguments may change, but not its shape.
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* /*result*/) {
  Executable& old = *reinterpret_cast<Executable*>(executable);
  const Graph& captured = *reinterpret_cast<Graph*>(graph);
  if (old.graph.size() != captured.size()) return cudaErrorGraphExecUpdateFailure;
  old = {captured};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t /*stream*/) {
  Executable& launched = *reinterpret_cast<Executable*>(executable);
  if (!std::exchange(launched.is_fresh, false)) stub::log("replay");
  for (const stub::Work& work : launched.graph) work();
  return cudaSuccess;
}
