// The runtime's calls that allocate and copy.
#include <cuda_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "sampler/random.h"
#include "test/cuda_stub/card.h"

using stub::card;

namespace {

constexpr size_t kMostContentBytes = size_t{64} << 20;
constexpr size_t kDriverBytes = size_t{520} << 20;
constexpr size_t kNeighbourBytes = size_t{600} << 20;
constexpr int kHost = -1;

size_t free_bytes() {
  const bool has_neighbour = access(stub::setting("CUDA_STUB_NEIGHBOUR").c_str(), F_OK) == 0;
  return stub::kCardBytes - kDriverBytes - card().used_bytes[card().device] -
         (has_neighbour ? kNeighbourBytes : 0);
}

cudaError_t allocate(void** address, size_t bytes, int device) {
  const bool has_contents = device == kHost || bytes <= kMostContentBytes;
  // Pinned memory is resident from the start.
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (device == kHost ? MAP_POPULATE : MAP_NORESERVE);
  *address = mmap(nullptr, bytes + 1, has_contents ? PROT_READ | PROT_WRITE : PROT_NONE, flags, -1, 0);
  card().allocations[static_cast<std::byte*>(*address)] = {bytes, device, has_contents};
  card().used_bytes[device] += bytes;
  stub::log(device == kHost ? "pinned" : "allocation", std::to_string(bytes));
  return cudaSuccess;
}

// What a model might give: a broad spread, and now and then a favourite. A buffer is filled only once,
// because a real card's copy costs the host no time.
void invent_logits(std::span<float> logits) {
  if (logits.empty() || logits.back() != 0) return;
  plateau::Random random(logits.size(), 0);
  for (float& logit : logits) {
    const double draw = random.uniform();
    logit = static_cast<float>(draw < 1e-4 ? 15 + 5e4 * draw : 10 * draw - 11);
  }
}

// Logits are read into pinned memory. Any other read gets zeros: a hybrid's state is then clean, and a row's
// likeliest token is 0, with no tie.
void invent_contents(void* to, size_t bytes) {
  if (stub::allocation_of(to) == nullptr) {
    std::memset(to, 0, bytes);
    return;
  }
  stub::log("logits", std::to_string(bytes));
  invent_logits({static_cast<float*>(to), bytes / sizeof(float)});
}

}  // namespace

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_bytes();
  *total = stub::kCardBytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return bytes > free_bytes() ? cudaErrorMemoryAllocation : allocate(address, bytes, card().device);
}

cudaError_t cudaMallocHost(void** address, size_t bytes) { return allocate(address, bytes, kHost); }

cudaError_t cudaFree(void* address) {
  const auto freed = card().allocations.extract(static_cast<std::byte*>(address));
  if (freed.empty()) return address == nullptr ? cudaSuccess : cudaErrorInvalidValue;
  card().used_bytes[freed.mapped().device] -= freed.mapped().bytes;
  munmap(address, freed.mapped().bytes + 1);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  // ggml waits at once for its copies on a thread's default stream.
  if (kind == cudaMemcpyHostToDevice && card().streams.contains(stream) &&
      stub::allocation_of(from) == nullptr)
    card().uploads_by_stream.insert({stream, {from, {static_cast<const char*>(from), bytes}}});
  if (kind == cudaMemcpyDeviceToHost && stub::read_product(to, from)) return cudaSuccess;
  // The factors of a product that cublas.cpp may be asked for are kept, even after a skipped kernel.
  static const bool keeps_uploads = !stub::setting("CUDA_STUB_CUBLAS_WINS_FROM").empty();
  const bool is_kept =
      keeps_uploads && kind == cudaMemcpyHostToDevice && stub::allocation_of(to)->has_contents;
  if (is_kept || (stub::has_contents(to) && stub::has_contents(from)))
    std::memcpy(to, from, bytes);
  else if (kind == cudaMemcpyDeviceToHost)
    invent_contents(to, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemset(void* address, int value, size_t bytes) {
  if (stub::has_contents(address)) std::memset(address, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t /*stream*/) {
  return cudaMemset(address, value, bytes);
}
