#include "test/cuda_stub/card.h"

#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace stub {

// Never destroyed, since the plug-in still calls in while the process exits.
Card& card() {
  static Card& only = *new Card;
  return only;
}

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int gpu_count() { return setting("CUDA_STUB_GPUS").empty() ? 1 : std::stoi(setting("CUDA_STUB_GPUS")); }

void log(const char* event, const std::string& detail) {
  static std::FILE* const file = std::fopen(setting("CUDA_STUB_LOG").c_str(), "a");
  if (file == nullptr) return;
  std::fprintf(file, "%s %s\n", event, detail.c_str());
  std::fflush(file);
}

const Allocation* allocation_of(const void* address) {
  const auto* byte = static_cast<const std::byte*>(address);
  auto after = card().allocations.upper_bound(byte);
  if (after == card().allocations.begin()) return nullptr;
  const auto& [start, allocation] = *--after;
  return byte < start + allocation.bytes ? &allocation : nullptr;
}

bool has_contents(const void* address) {
  const Allocation* allocation = allocation_of(address);
  return !card().has_skipped_a_kernel && (allocation == nullptr || allocation->has_contents);
}

void enqueue(void* stream, const Work& work) {
  Graph* capture = card().streams.contains(stream) ? static_cast<Stream*>(stream)->capture : nullptr;
  if (capture != nullptr)
    capture->push_back(work);
  else
    work();
}

void skip_kernel(Kernel& kernel, void* stream) {
  if (!std::exchange(kernel.was_launched, true)) log("kernel", kernel.name);
  card().has_skipped_a_kernel = true;
  enqueue(stream, [] {});
}

void finish_uploads(const void* stream) {
  for (auto [each, end] = card().uploads_by_stream.equal_range(stream); each != end; ++each) {
    const auto& [source, bytes] = each->second;
    if (std::memcmp(source, bytes.data(), bytes.size()) != 0) log("spoiled", std::to_string(bytes.size()));
  }
  card().uploads_by_stream.erase(stream);
}

// The runtime's own words.
const char* error_text(int error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorUnsupportedPtxVersion:
      return "the provided PTX was compiled with an unsupported toolchain.";
    case cudaErrorIllegalAddress:
      return "an illegal memory access was encountered";
    default:
      return "invalid argument";
  }
}

}  // namespace stub
