// The calls that need nothing of the stub. They take no arguments here, so this file includes no CUDA header.
#include <cstdlib>

#include "test/cuda_stub/card.h"

#define SUCCEEDS(name) \
  extern "C" int name() { return 0; }
// cuBLAS loads kernels of its own for each routine, so the log names the routine.
#define PRODUCT(name)                    \
  extern "C" int name() {                \
    static stub::Kernel routine{#name};  \
    stub::skip_kernel(routine, nullptr); \
    return 0;                            \
  }
// The plug-in imports these, for options that Plateau does not use.
#define NEVER_CALLED(name) \
  extern "C" int name() { std::abort(); }

SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaMemcpy2DAsync)
SUCCEEDS(cudaMemcpyPeerAsync)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cuMemAddressFree)
SUCCEEDS(cuMemMap)
SUCCEEDS(cuMemRelease)
SUCCEEDS(cuMemSetAccess)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)

PRODUCT(cublasGemmBatchedEx)
PRODUCT(cublasGemmStridedBatchedEx)
PRODUCT(cublasSgemmBatched)
PRODUCT(cublasSgemmStridedBatched)
PRODUCT(cublasSgemm_v2)
PRODUCT(cublasStrsmBatched)

NEVER_CALLED(cublasGetStatusString)
NEVER_CALLED(cudaDeviceCanAccessPeer)
NEVER_CALLED(cudaDeviceEnablePeerAccess)
NEVER_CALLED(cudaHostAlloc)
NEVER_CALLED(cudaHostGetDevicePointer)
NEVER_CALLED(cudaHostRegister)
NEVER_CALLED(cudaHostUnregister)
NEVER_CALLED(cudaMallocManaged)
NEVER_CALLED(cudaSetDeviceFlags)

extern "C" int cublasCreate_v2(void** handle) {
  *handle = &stub::card();
  return 0;
}
