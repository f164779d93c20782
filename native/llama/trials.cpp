#include "llama/trials.h"

#include <ggml-cpp.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "cuda/attention_case.h"
#include "llama/backend.h"
#include "llama/internals/cuda_steps.h"
#include "llama/product_case.h"

namespace plateau {
namespace {

// A graph of a few nodes, on one GPU.
class SmallGraph {
 public:
  explicit SmallGraph(const std::string& gpu)
      : backend_(ggml_backend_dev_init(gpu_named(gpu), nullptr)),
        context_(ggml_init({kMostTensors * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true})) {
    if (!backend_) throw std::runtime_error(gpu + " did not start: " + take_logged_error());
  }

  ggml_backend_t backend() const { return backend_.get(); }
  ggml_context* context() const { return context_.get(); }

  ggml_cgraph& nodes() const { return *graph_; }

  // Gives every tensor its memory, which holds zeros.
  void finish(ggml_tensor* result) {
    graph_ = ggml_new_graph(context());
    ggml_build_forward_expand(graph_, result_ = result);
    buffer_.reset(ggml_backend_alloc_ctx_tensors(context(), backend()));
    if (!buffer_) throw std::runtime_error(take_logged_error());
    ggml_backend_buffer_clear(buffer_.get(), 0);
  }

  bool compute() const { return ggml_backend_graph_compute(backend(), graph_) == GGML_STATUS_SUCCESS; }

  std::vector<float> result() const {
    std::vector<float> values(ggml_nelements(result_));
    ggml_backend_tensor_get(result_, values.data(), 0, ggml_nbytes(result_));
    return values;
  }

 private:
  static constexpr size_t kMostTensors = 16;

  ggml_backend_ptr backend_;
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr buffer_;
  ggml_cgraph* graph_ = nullptr;
  ggml_tensor* result_ = nullptr;
};

template <typename Value>
void fill(ggml_tensor* tensor, const std::vector<Value>& values) {
  if (tensor != nullptr) ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
}

// The tensors are named and viewed as llama.cpp's are.
void try_recipe(const std::string& gpu, const std::string& kernel_path,
                const cuda::AttentionCase::Recipe& recipe) {
  const cuda::AttentionCase sizes(recipe, 0);
  // Declared first, since the back end's CUDA graph must go before its kernels do.
  std::optional<CudaAttention> attention;
  SmallGraph graph(gpu);
  ggml_context* context = graph.context();
  const auto pool = [&](const char* name) {
    return ggml_set_name(
        ggml_new_tensor_2d(context, GGML_TYPE_F16, recipe.width * recipe.kv_heads, sizes.cells), name);
  };
  const auto by_head = [&](ggml_tensor* tensor, int heads, int rows) {
    return ggml_permute(context, ggml_reshape_3d(context, tensor, recipe.width, heads, rows), 0, 2, 1, 3);
  };
  ggml_tensor* queries = ggml_new_tensor_1d(context, GGML_TYPE_F32, std::ssize(sizes.queries));
  ggml_tensor* keys = pool("cache_k_l0");
  ggml_tensor* values = pool("cache_v_l0");
  ggml_tensor* sinks = recipe.has_sinks ? ggml_new_tensor_1d(context, GGML_TYPE_F32, sizes.heads) : nullptr;
  ggml_tensor* node = ggml_flash_attn_ext(
      context, by_head(queries, sizes.heads, sizes.tokens), by_head(keys, recipe.kv_heads, sizes.cells),
      by_head(values, recipe.kv_heads, sizes.cells), nullptr, sizes.scale, 0, recipe.soft_cap);
  ggml_flash_attn_ext_add_sinks(node, sinks);
  graph.finish(node);

  CudaSteps steps({graph.backend()});
  attention.emplace(kernel_path, std::vector{graph.backend()}, sizes.limits(),
                    [&](int /*layer*/) { return recipe.window; });
  uint64_t seed = 0;
  for (const std::string way : {"launched", "captured", "replayed"}) {
    const cuda::AttentionCase step(recipe, ++seed);
    fill(queries, step.queries);
    fill(keys, step.keys);
    fill(values, step.values);
    fill(sinks, step.sinks);
    attention->plan(step.runs);
    const bool ran = steps.run(CudaSteps::Kind{}, &*attention, [&] { return graph.compute(); });
    const float error = ran ? step.error_of(graph.result()) : INFINITY;
    if (error < cuda::AttentionCase::kTolerance) continue;
    throw std::runtime_error("it differs from the reference by " + std::to_string(error) + " (heads of " +
                             std::to_string(recipe.width) + ", " + way + ")");
  }
}

// The best of a few rounds, after a step that loads the kernels. A round's steps are queued one behind
// another, as a model's products are.
float milliseconds_of(const SmallGraph& graph, CudaSteps& steps) {
  constexpr int kRounds = 3;
  constexpr int kStepsInRound = 4;
  const auto enqueue = [&] {
    const auto compute = [&] {
      return ggml_backend_graph_compute_async(graph.backend(), &graph.nodes()) == GGML_STATUS_SUCCESS;
    };
    if (!steps.run(std::nullopt, nullptr, compute)) throw std::runtime_error(take_logged_error());
  };
  enqueue();
  float best = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    best = std::min(best, cuda::milliseconds_on(stream_of(graph.backend()), [&] {
                      for (int step = 0; step < kStepsInRound; ++step) enqueue();
                    }));
  }
  return best;
}

bool cublas_wins(const std::string& gpu, ggml_type type, int width) {
  // A smaller gain would not be worth the scratch, and could be noise.
  constexpr float kMostTimeShare = 0.9F;
  const ProductCase product(type, width);
  SmallGraph graph(gpu);
  ggml_tensor* weights = ggml_new_tensor_2d(graph.context(), type, ProductCase::kSize, ProductCase::kSize);
  ggml_tensor* inputs = ggml_new_tensor_2d(graph.context(), GGML_TYPE_F32, ProductCase::kSize, width);
  ggml_tensor* outputs = ggml_mul_mat(graph.context(), weights, inputs);
  graph.finish(outputs);
  fill(weights, product.weights);
  fill(inputs, product.inputs);

  CudaSteps steps({graph.backend()});
  const float own_milliseconds = milliseconds_of(graph, steps);
  // Or the answer of ggml's kernel would stand in for one that cuBLAS did not write.
  ggml_backend_tensor_memset(outputs, 0, 0, ggml_nbytes(outputs));
  steps.use_cublas(CublasProducts(width, graph.nodes()));
  if (milliseconds_of(graph, steps) >= kMostTimeShare * own_milliseconds) return false;
  const double error = product.error_of(graph.result());
  if (error < ProductCase::kTolerance) return true;
  throw std::runtime_error("it differs from the reference by " + std::to_string(error) + " (" +
                           ggml_type_name(type) + ", " + std::to_string(width) + " tokens)");
}

}  // namespace

int try_cublas(const std::string& gpu) {
  int least = 0;
  // Unpacking a matrix costs the same at any width, so cuBLAS does best at the widest.
  for (const int width : {1024, 512, 256}) {
    if (!std::ranges::all_of(CublasProducts::kTypes,
                             [&](ggml_type type) { return cublas_wins(gpu, type, width); }))
      break;
    least = width;
  }
  return least;
}

void try_kernels(const std::string& gpu) {
  constexpr int kSize = 64;
  SmallGraph graph(gpu);
  if (is_cuda(ggml_backend_get_device(graph.backend()))) const CudaSteps hooks({graph.backend()});
  const auto matrix = [&](ggml_type type) { return ggml_new_tensor_2d(graph.context(), type, kSize, kSize); };
  // On CUDA the product goes through cuBLAS, which is a library of its own.
  ggml_tensor* product = ggml_mul_mat(graph.context(), matrix(GGML_TYPE_F16), matrix(GGML_TYPE_F32));
  graph.finish(ggml_add(graph.context(), product, matrix(GGML_TYPE_F32)));
  if (!graph.compute()) throw std::runtime_error(gpu + " failed a small graph: " + take_logged_error());
}

// Between them: each kernel, decoding, prefill over several tiles, split ranges, both windows, and every
// option.
void try_attention(const std::string& gpu, const std::string& kernel_path) {
  try_recipe(gpu, kernel_path, {64, 2, 4, {{300, 1}, {17, 1}, {90, 20}}});
  try_recipe(gpu, kernel_path, {128, 2, 7, {{330, 2}, {24, 12}}, {100, false}, 0, true});
  try_recipe(gpu, kernel_path, {256, 1, 2, {{70, 1}, {20, 20}}, {48, true}, 10});
}

}  // namespace plateau
