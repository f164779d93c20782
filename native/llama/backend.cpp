#include "llama/backend.h"

#include <dlfcn.h>
#include <llama.h>
#include <strings.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "llama/internals/members.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace plateau {
namespace {

thread_local std::string logged_error;

void on_log(ggml_log_level level, const char* text, void* /*unused*/) {
  static const bool verbose = std::getenv("PLATEAU_LLAMA_LOG") != nullptr;
  if (verbose) std::fputs(text, stderr);
  if (level != GGML_LOG_LEVEL_ERROR) return;
  // The first error is the cause of the rest, except that the CUDA plug-in names the operation before the
  // reason.
  if (logged_error.empty() || std::string_view(text).starts_with("CUDA error")) logged_error = text;
}

// ggml is about to end the process. Its own message is often only "CUDA error", and the reason was logged.
// The engine's parent passes on the last line that it reads here.
void on_abort(const char* message) {
  const std::string reason = take_logged_error();
  std::fprintf(stderr, "%s\n", message);
  if (!reason.empty()) std::fprintf(stderr, "%s\n", reason.c_str());
}

std::vector<Gpu> gpus_of(ggml_backend_reg_t backend) {
  std::vector<Gpu> gpus;
  for (size_t index = 0; backend != nullptr && index < ggml_backend_reg_dev_count(backend); ++index) {
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(backend, index);
    const std::string name = ggml_backend_dev_name(device);
    const bool integrated =
        ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_IGPU || name.starts_with("MTL");
    gpus.push_back({name, ggml_backend_dev_description(device), gpu_free_bytes(name), integrated});
  }
  return gpus;
}

}  // namespace

void start_backend(const std::string& libraries) {
  static const bool started = [&] {
    llama_log_set(on_log, nullptr);
    ggml_set_abort_callback(on_abort);
    ggml_backend_load_all_from_path(libraries.c_str());
    llama_backend_init();
    allocate_in_huge_pages();
    return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU) != nullptr;
  }();
  if (!started) throw std::runtime_error("No CPU back end in " + libraries + " runs on this machine.");
}

const CpuKernels* chosen_cpu_kernels() {
  // A library such as BLAS would be given products whose weights we have repacked.
  if (ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_ACCEL) != nullptr) return nullptr;
  const char* setting = std::getenv("PLATEAU_CPU_KERNELS");
  const std::string wanted = setting != nullptr ? setting : "";
  std::string names;
  for (const CpuKernels* kernels : supported_cpu_kernels()) {
    if (wanted.empty() || wanted == kernels->name) return kernels;
    names.append(kernels->name).append(", ");
  }
  if (wanted.empty() || wanted == "ggml") return nullptr;
  throw std::runtime_error("PLATEAU_CPU_KERNELS is " + wanted + ", but this CPU runs only: " + names +
                           "ggml.");
}

void* cpu_address(const char* name) {
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), name);
}

GpuSearch find_gpus(const std::string& backend, const std::string& plugin) {
  ggml_backend_reg_t loaded = ggml_backend_reg_by_name(backend == "metal" ? "MTL" : backend.c_str());
  if (loaded != nullptr || plugin.empty()) return {gpus_of(loaded), ""};
  // ggml keeps the reason to itself, so ask the loader first.
  if (dlopen(plugin.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) return {{}, dlerror()};
  take_logged_error();
  loaded = ggml_backend_load(plugin.c_str());
  GpuSearch search{gpus_of(loaded), take_logged_error()};
  if (loaded == nullptr && search.problem.empty()) search.problem = "it found no driver";
  return search;
}

ggml_backend_dev_t gpu_named(const std::string& name) {
  ggml_backend_dev_t device = ggml_backend_dev_by_name(name.c_str());
  if (device == nullptr) throw std::runtime_error("There is no device named " + name + ".");
  return device;
}

int64_t gpu_free_bytes(const std::string& name) {
  size_t free = 0;
  size_t total = 0;
  ggml_backend_dev_memory(gpu_named(name), &free, &total);
  return static_cast<int64_t>(free);
}

std::string take_logged_error() {
  std::string text = std::exchange(logged_error, {});
  // Drop the name of the function that logged it, and keep to one line.
  if (const size_t colon = text.find(": "); colon != std::string::npos && colon < text.find(' '))
    text.erase(0, colon + 2);
  return text.substr(0, text.find('\n'));
}

void quantize(const std::string& input_path, const std::string& output_path, const std::string& type) {
  const std::map<std::string, llama_ftype> types{{"F32", LLAMA_FTYPE_ALL_F32},
                                                 {"F16", LLAMA_FTYPE_MOSTLY_F16},
                                                 {"BF16", LLAMA_FTYPE_MOSTLY_BF16},
                                                 {"Q8_0", LLAMA_FTYPE_MOSTLY_Q8_0},
                                                 {"Q6_K", LLAMA_FTYPE_MOSTLY_Q6_K},
                                                 {"Q5_K_M", LLAMA_FTYPE_MOSTLY_Q5_K_M},
                                                 {"Q5_K_S", LLAMA_FTYPE_MOSTLY_Q5_K_S},
                                                 {"Q5_1", LLAMA_FTYPE_MOSTLY_Q5_1},
                                                 {"MXFP4_MOE", LLAMA_FTYPE_MOSTLY_MXFP4_MOE},
                                                 {"Q5_0", LLAMA_FTYPE_MOSTLY_Q5_0},
                                                 {"Q4_K_M", LLAMA_FTYPE_MOSTLY_Q4_K_M},
                                                 {"Q4_K_S", LLAMA_FTYPE_MOSTLY_Q4_K_S},
                                                 {"Q4_1", LLAMA_FTYPE_MOSTLY_Q4_1},
                                                 {"Q4_0", LLAMA_FTYPE_MOSTLY_Q4_0},
                                                 {"IQ4_NL", LLAMA_FTYPE_MOSTLY_IQ4_NL},
                                                 {"IQ4_XS", LLAMA_FTYPE_MOSTLY_IQ4_XS},
                                                 {"Q3_K_L", LLAMA_FTYPE_MOSTLY_Q3_K_L},
                                                 {"Q3_K_M", LLAMA_FTYPE_MOSTLY_Q3_K_M},
                                                 {"Q3_K_S", LLAMA_FTYPE_MOSTLY_Q3_K_S},
                                                 {"Q2_K", LLAMA_FTYPE_MOSTLY_Q2_K}};
  const auto found = types.find(type);
  if (found == types.end()) throw std::runtime_error("There is no quantization named " + type + ".");
  llama_model_quantize_params params = llama_model_quantize_default_params();
  params.ftype = found->second;
  params.max_buf_size = size_t{256} << 20;
  take_logged_error();
  if (llama_model_quantize(input_path.c_str(), output_path.c_str(), &params) != 0) {
    throw std::runtime_error("Cannot quantize " + input_path + ": " + take_logged_error());
  }
}

void keep_large_blocks_off_the_heap() {
#ifdef __GLIBC__
  constexpr int kLargeBytes = 1 << 20;
  // What a thread's heap may keep free at its end. This is glibc's default, which it may have raised by now.
  constexpr int kSpareBytes = 128 << 10;
  if (std::getenv("MALLOC_MMAP_THRESHOLD_") != nullptr) return;
  mallopt(M_MMAP_THRESHOLD, kLargeBytes);
  mallopt(M_TRIM_THRESHOLD, kSpareBytes);
#endif
}

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace plateau
