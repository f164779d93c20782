#include "llama/internals/cuda_steps.h"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "llama/internals/import_table.h"
#include "llama/internals/nodes.h"

namespace plateau {
namespace {

// The start of ggml_backend_cuda_context, whose header only nvcc can read. The trial of the kernel at
// start-up would fail if it differed.
struct CudaContext {
  int device;
  std::string name;
  void* copy_event;
  // ggml forks to a device's other streams only for products, and only when asked to.
  void* streams[16][8];
};

// The plug-in's calls carry no argument of ours. Other users of it in this process find this null.
thread_local CudaSteps* current = nullptr;

// `inside` is any of the plug-in's functions. Gives the function that `hook` stands in for.
template <typename Function>
Function* redirect(decltype(ggml_backend_i::graph_compute) inside, const char* symbol, Function* hook) {
  void* original = redirect_import(reinterpret_cast<void*>(inside), symbol, reinterpret_cast<void*>(hook));
  if (original == nullptr)
    throw std::runtime_error(std::string("Plateau cannot hook the CUDA plug-in's calls to ") + symbol);
  return reinterpret_cast<Function*>(original);
}

}  // namespace

struct CudaSteps::Hooks {
  static ggml_status compute(ggml_backend_t backend, ggml_cgraph* split) {
    return current != nullptr ? current->compute_split(backend, *split) : original().compute(backend, split);
  }

  static void attend(CudaContext& context, ggml_tensor* node) {
    if (current == nullptr || current->attention_ == nullptr || !is_cache(node->src[1]))
      return original().attend(context, node);
    current->attention_->launch(current->backend_, *node, stream_of(current->backend_));
  }

  static int grow_pool(void* handle, size_t bytes, const void* properties, unsigned long long flags) {
    if (current != nullptr) current->pool_bytes_.at(current->backend_) += static_cast<int64_t>(bytes);
    return original().grow_pool(handle, bytes, properties, flags);
  }

  // The plug-in reads the clock only to drop graphs that have not been used lately, also between steps.
  static int64_t stopped_clock() { return 0; }

  struct Originals {
    decltype(&Hooks::compute) compute;
    decltype(&Hooks::attend) attend;
    decltype(&Hooks::grow_pool) grow_pool;
  };

  // The first call installs the hooks, and must name one of the plug-in's back ends.
  static const Originals& original(ggml_backend_t backend = nullptr) {
    static const Originals originals = [&] {
      const auto compute = backend->iface.graph_compute;
      redirect(compute, "ggml_time_us", stopped_clock);
      return Originals{
          compute,
          redirect(compute, "_Z24ggml_cuda_flash_attn_extR25ggml_backend_cuda_contextP11ggml_tensor", attend),
          redirect(compute, "cuMemCreate", grow_pool)};
    }();
    return originals;
  }

  // Where this says no, the plug-in goes on to cuBLAS. For experts that would take a product for each.
  static bool uses_own_product(ggml_type type, int capability, int64_t width, int64_t experts) {
    if (current != nullptr && experts == 0 && current->cublas_.takes(type, width)) return false;
    return original_uses_own_product()(type, capability, width, experts);
  }

  // The first call installs that hook. It is apart from the others, since the engine can do without it.
  static decltype(&Hooks::uses_own_product) original_uses_own_product() {
    static const auto function =
        redirect(original().compute, "_Z24ggml_cuda_should_use_mmq9ggml_typeill", uses_own_product);
    return function;
  }
};

bool is_cuda(ggml_backend_dev_t device) {
  return std::string_view(ggml_backend_reg_name(ggml_backend_dev_backend_reg(device))) == "CUDA";
}

void* stream_of(ggml_backend_t backend) {
  const auto& context = *static_cast<const CudaContext*>(backend->context);
  return context.streams[context.device][0];
}

CudaSteps::CudaSteps(const std::vector<ggml_backend_t>& backends) {
  Hooks::original(backends.front());
  for (ggml_backend_t backend : backends) {
    backend->iface.graph_compute = Hooks::compute;
    pool_bytes_[backend] = 0;
  }
}

void CudaSteps::use_cublas(const CublasProducts& products) {
  Hooks::original_uses_own_product();
  cublas_ = products;
}

bool CudaSteps::run(std::optional<Kind> kind, CudaAttention* attention,
                    const std::function<bool()>& compute) {
  kind_ = kind;
  attention_ = attention;
  splits_ = 0;
  current = this;
  const std::unique_ptr<CudaSteps, void (*)(CudaSteps*)> leave(this, [](CudaSteps*) { current = nullptr; });
  return compute();
}

ggml_status CudaSteps::compute_split(ggml_backend_t backend, const ggml_cgraph& split) {
  backend_ = backend;
  if (attention_ != nullptr) attention_->upload_plan(backend);

  ggml_cgraph keyed = split;
  cublas_.set_precision(keyed);
  if (!kind_) {
    // ggml captures a graph that it finds unchanged, by its id or node by node.
    keyed.uid = 0;
    ++changing_node_.ne[0];
  }
  nodes_.assign(1, kind_ ? &key_nodes_[{*kind_, splits_++}] : &changing_node_);
  nodes_.insert(nodes_.end(), split.nodes, split.nodes + split.n_nodes);
  keyed.nodes = nodes_.data();
  keyed.n_nodes = keyed.size = static_cast<int>(nodes_.size());
  return Hooks::original().compute(backend, &keyed);
}

int64_t CudaSteps::pool_bytes(ggml_backend_t backend) const {
  const auto found = pool_bytes_.find(backend);
  return found != pool_bytes_.end() ? found->second : 0;
}

}  // namespace plateau
