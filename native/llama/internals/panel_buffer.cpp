#include "llama/internals/panel_buffer.h"

#include <dlfcn.h>
#include <ggml-cpp.h>
#include <ggml-cpu/traits.h>
#include <llama-model.h>

#include <string_view>

#include "core/check.h"
#include "cpu/kernels.h"
#include "llama/internals/nodes.h"

// The library that defines this is loaded at run time, so we cannot link to it.
ggml::cpu::extra_buffer_type::~extra_buffer_type() = default;

namespace plateau {
namespace {

// ggml's list of buffer types is one for the process, where another user of llama.cpp must not get panels.
thread_local bool offered_on_this_thread = false;
thread_local std::optional<ggml_type> held_back_on_this_thread;
ggml_backend_buffer_type buffer_type;

std::optional<PanelType> panel_type(ggml_type type) {
  if (type == GGML_TYPE_Q8_0) return PanelType::kQ8_0;
  if (type == GGML_TYPE_Q4_0) return PanelType::kQ4_0;
  if (type == GGML_TYPE_Q4_1) return PanelType::kQ4_1;
  return std::nullopt;
}

bool is_float_rows(const ggml_tensor* tensor) {
  return tensor->type == GGML_TYPE_F32 && tensor->nb[0] == sizeof(float) && tensor->ne[3] == 1;
}

// A view is a matrix of panels only if it is whole rows, from the start of a panel.
bool is_whole_panels(const ggml_tensor* tensor) {
  const ggml_tensor* whole = tensor->view_src != nullptr ? tensor->view_src : tensor;
  return ggml_is_contiguous(tensor) && tensor->ne[0] == whole->ne[0] &&
         tensor->view_offs % (kPanelRows * tensor->nb[1]) == 0;
}

struct PanelOperations final : ggml::cpu::extra_buffer_type {
  bool supports_op(ggml_backend_dev_t /*device*/, const ggml_tensor* node) override {
    const ggml_tensor* weights = node->src[0];
    if (!panels_of(weights) || !is_whole_panels(weights)) return false;
    if (weights->data == nullptr && !offered_on_this_thread) return false;
    switch (node->op) {
      case GGML_OP_MUL_MAT:
        return ggml_is_matrix(weights) && is_float_rows(node->src[1]);
      case GGML_OP_MUL_MAT_ID:
        return weights->ne[1] % kPanelRows == 0 && is_float_rows(node->src[1]);
      case GGML_OP_GET_ROWS:
        return std::string_view(weights->name) == "token_embd.weight" && ggml_is_vector(node->src[1]);
      default:
        return false;
    }
  }

  // ggml never runs these nodes itself: CpuGraph replaces them first.
  ggml::cpu::tensor_traits* get_tensor_traits(const ggml_tensor* /*node*/) override { return nullptr; }
};

// The type of this file's weights that must stay as rows, if any. Other models are faster in ggml's layouts.
std::optional<ggml_type> type_to_hold_back(const std::string& path) {
  const gguf_context_ptr header(gguf_init_from_file(path.c_str(), {.no_alloc = true, .ctx = nullptr}));
  if (!header) return std::nullopt;
  // An encoder of BERT's family, whose floats we pack ourselves.
  if (gguf_find_tensor(header.get(), "token_types.weight") >= 0) return GGML_TYPE_F16;
  // A 4-bit model leaves its head to ggml, which gives a token the same bits in any batch only from rows.
  for (int64_t tensor = 0; tensor < gguf_get_n_tensors(header.get()); ++tensor) {
    const ggml_type type = gguf_get_tensor_type(header.get(), tensor);
    if (type == GGML_TYPE_Q4_0 || type == GGML_TYPE_Q4_1) return GGML_TYPE_Q6_K;
  }
  return std::nullopt;
}

// Stands in front of ggml's buffer type for AMX, and keeps weights of that type out of it.
class Gate final : public ggml::cpu::extra_buffer_type {
 public:
  explicit Gate(ggml_backend_buffer_type& type) : behind_(static_cast<extra_buffer_type*>(type.context)) {
    type.context = static_cast<extra_buffer_type*>(this);
  }

  bool supports_op(ggml_backend_dev_t device, const ggml_tensor* node) override {
    const ggml_tensor* weights = node->src[0];
    if (weights->data == nullptr && weights->type == held_back_on_this_thread) return false;
    return behind_->supports_op(device, node);
  }

  ggml::cpu::tensor_traits* get_tensor_traits(const ggml_tensor* node) override {
    return behind_->get_tensor_traits(node);
  }

 private:
  extra_buffer_type* behind_;
};

// Empty on a CPU without AMX.
std::optional<Gate> amx_gate;

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
  ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
  if (buffer != nullptr) buffer->buft = type;
  return buffer;
}

size_t bytes_with_last_panel(ggml_backend_buffer_type_t /*type*/, const ggml_tensor* tensor) {
  return GGML_PAD(ggml_nrows(tensor), kPanelRows) * tensor->nb[1];
}

std::vector<ggml_backend_buffer_type_t>& extra_buffer_types(ggml_backend_dev_t cpu) {
  Dl_info library{};
  dladdr(ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), "ggml_threadpool_new"),
         &library);
  void* function = dlsym(dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD),
                         "_Z39ggml_backend_cpu_get_extra_buffer_typesv");
  check(function != nullptr, "ggml's CPU back end exports its list of buffer types");
  return reinterpret_cast<decltype(&ggml_backend_cpu_get_extra_buffer_types)>(function)();
}

bool register_buffer_type() {
  static PanelOperations operations;
  buffer_type = {
      .iface = {.get_name = [](ggml_backend_buffer_type_t) { return "CPU_PANELS"; },
                .alloc_buffer = allocate,
                .alloc_buffer_n = nullptr,
                .get_alignment = [](ggml_backend_buffer_type_t) { return size_t{64}; },
                .get_max_size = nullptr,
                .get_alloc_size = bytes_with_last_panel,
                .get_alloc_size_n = nullptr,
                // So the loader reads the file straight into it.
                .is_host = [](ggml_backend_buffer_type_t) { return true; }},
      .device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU),
      .context = static_cast<ggml::cpu::extra_buffer_type*>(&operations),
  };
  auto& types = extra_buffer_types(buffer_type.device);
  for (ggml_backend_buffer_type_t type : types) {
    if (std::string_view(ggml_backend_buft_name(type)) == "AMX") amx_gate.emplace(*type);
  }
  types.insert(types.begin(), &buffer_type);
  return true;
}

}  // namespace

void offer_panel_buffers(bool offers, const std::string& path) {
  static const bool registered = !supported_cpu_kernels().empty() && register_buffer_type();
  offered_on_this_thread = registered && offers;
  held_back_on_this_thread = offered_on_this_thread && amx_gate ? type_to_hold_back(path) : std::nullopt;
}

std::optional<PanelMatrix> panels_of(const ggml_tensor* tensor) {
  if (tensor == nullptr) return std::nullopt;
  const ggml_backend_buffer* buffer = (tensor->view_src != nullptr ? tensor->view_src : tensor)->buffer;
  const std::optional<PanelType> type = panel_type(tensor->type);
  if (!type || buffer == nullptr || buffer->buft != &buffer_type) return std::nullopt;
  return PanelMatrix{*type, static_cast<int>(tensor->ne[1]), static_cast<int>(tensor->ne[0]),
                     static_cast<std::byte*>(tensor->data)};
}

std::vector<const ggml_tensor*> panel_tensors(const llama_model& model) {
  std::vector<const ggml_tensor*> tensors;
  for (const auto& [name, tensor] : model.tensors_by_name) {
    if (panels_of(tensor)) tensors.push_back(tensor);
  }
  return tensors;
}

bool may_be_tiled(const ggml_tensor* weights) {
  constexpr int kSuperBlock = 256;
  return ggml_blck_size(weights->type) == kSuperBlock && weights->extra == nullptr;
}

void pack_panels(const llama_model& model) {
  bool is_four_bit = false;
  for (const auto& [name, tensor] : model.tensors_by_name) {
    std::optional<PanelMatrix> matrix = panels_of(tensor);
    if (!matrix) continue;
    matrix->rows = static_cast<int>(ggml_nrows(tensor));
    matrix->pack();
    is_four_bit |= matrix->type != PanelType::kQ8_0;
  }
  if (!is_four_bit) return;
  // ggml takes a tensor with an `extra` for one that has been repacked, and keeps it out of its tiled
  // product.
  static char untiled_mark;
  for (const auto& [name, tensor] : model.tensors_by_name) {
    if (tensor->type == GGML_TYPE_Q6_K && is_in_plain_buffer(tensor)) tensor->extra = &untiled_mark;
  }
}

}  // namespace plateau
