// A CUDA runtime, driver and cuBLAS for a machine with no GPU, so that the real plug-in's host code can run.
// It keeps an H100's accounts of memory, kernels and graphs, and writes them to a log. It runs none of the
// plug-in's kernels. Ours it runs on the emulator, until a skipped kernel has made the device's memory
// meaningless. cublas.cpp stands in for one more kind of product.
//
// test/support/cuda-stub.js builds it, and describes its settings and its log.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace stub {

constexpr size_t kCardBytes = size_t{81'559} << 20;

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
  // Set while it is being captured.
  Graph* capture = nullptr;
};

struct Allocation {
  size_t bytes;
  int device;
  // A large one is only a range of addresses, so that an 80 GB card fits this machine.
  bool has_contents;
};

struct Kernel {
  const char* name;
  bool was_launched = false;
};

// A copy from the host's ordinary memory, which a driver may read until the stream is waited for.
struct Upload {
  const void* source;
  std::string bytes;
};

// An engine calls CUDA from one thread at a time, so none of this is locked.
struct Card {
  int device = 0;
  std::map<int, size_t> used_bytes;
  std::map<const std::byte*, Allocation> allocations;
  std::map<const void*, Kernel> kernels;
  std::set<const void*> streams;
  std::multimap<const void*, Upload> uploads_by_stream;
  // Only the products in cublas.cpp take any time.
  double clock_ms = 0;
  int graphs = 0;
  bool has_skipped_a_kernel = false;
  int last_error = 0;
};

Card& card();

// Empty if the variable is not set.
std::string setting(const char* name);
int gpu_count();
void log(const char* event, const std::string& detail = "");

// Null for the host's ordinary memory.
const Allocation* allocation_of(const void* address);
// Whether reading or writing there, on the host or a device, still means anything.
bool has_contents(const void* address);
// Runs it now, or adds it to the graph that the stream is capturing.
void enqueue(void* stream, const Work& work);
// Logs the kernel's first launch.
void skip_kernel(Kernel& kernel, void* stream);
// Logs each of the stream's uploads whose source has been written since.
void finish_uploads(const void* stream);
// For each of the plug-in's launches. Notes what it converts for cuBLAS, or how long its product takes.
void note_product_kernel(std::string_view name, void** arguments);
// False unless `from` holds the result of cuBLAS's last product, which is then computed into `to`.
bool read_product(void* to, const void* from);
const char* error_text(int error);

}  // namespace stub
