#include "llama/context.h"

#include <ggml-cpp.h>
#include <llama.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "core/request.h"
#include "cuda/rehearsal.h"
#include "llama/backend.h"
#include "llama/batch.h"
#include "llama/internals/members.h"
#include "llama/internals/stepper.h"

namespace plateau {
namespace {

// Scoring needs logits for every token. This much of them at a time keeps its steps from being tiny.
constexpr int64_t kLogitsBytes = 24 << 20;
constexpr int64_t kLeastOutputs = 32;
// Where llama.cpp keeps its own cache, it has a heap node for each cell in use, and another for each sequence
// that holds the cell.
constexpr int64_t kHeapNodeBytes = 48;
// Without flash attention a compute buffer is mostly scores, and cuBLAS gets them as 16-bit floats.
constexpr double kPooledScoresShare = 0.75;

int whole_blocks(int cells) { return (cells + kPoolBlock - 1) / kPoolBlock * kPoolBlock; }

llama_context_params params_for(const Shape& shape, int pool_cells, int threads) {
  llama_context_params params = llama_context_default_params();
  params.n_ctx = pool_cells;
  params.n_batch = params.n_ubatch = shape.step_tokens;
  params.n_seq_max = shape.sequences();
  params.n_outputs_max = shape.step_outputs;
  params.n_threads = params.n_threads_batch = threads;
  params.kv_unified = true;
  params.swa_full = true;
  params.no_perf = true;
  return params;
}

template <typename Function>
Function* cpu_function(const char* name) {
  ggml_backend_reg_t cpu =
      ggml_backend_dev_backend_reg(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
  return reinterpret_cast<Function*>(ggml_backend_reg_get_proc_address(cpu, name));
}

Shape shape_for(const Shape& wanted, const Vocabulary& vocabulary) {
  Shape shape = wanted;
  shape.step_tokens = std::clamp(wanted.step_tokens, shape.sequences(), whole_blocks(shape.kv_tokens));
  const int64_t affordable =
      std::max(kLeastOutputs, kLogitsBytes / (vocabulary.size() * int64_t{sizeof(float)}));
  shape.step_outputs =
      static_cast<int>(std::clamp<int64_t>(affordable, shape.sequences(), shape.step_tokens));
  return shape;
}

}  // namespace

Context::Context(const Weights& weights, const Vocabulary& vocabulary, const Shape& wanted, int threads,
                 const std::atomic<bool>& abandoned)
    : weights_(weights),
      vocabulary_(vocabulary),
      abandoned_(abandoned),
      shape_(shape_for(wanted, vocabulary)),
      adapter_(kNoAdapter),
      working_bytes_(weights.devices()),
      batch_(std::make_unique<Batch>(shape_.step_tokens)),
      context_(nullptr, llama_free) {
  // Padding is written to a cell of its own.
  const int pool_cells = whole_blocks(shape_.kv_tokens + (weights.on_cuda() ? 1 : 0));
  if (weights.on_cuda()) padding_.emplace(shape_, pool_cells);
  llama_context_params params = params_for(shape_, pool_cells, threads);
  params.abort_callback_data = this;
  params.abort_callback = [](void* self) {
    return static_cast<Context*>(self)->abandoned_.load(std::memory_order_relaxed);
  };
  take_logged_error();
  context_.reset(llama_init_from_model(weights.model(), params));
  if (!context_)
    throw std::runtime_error("Cannot allocate the KV pool and compute buffers: " + take_logged_error());
  if (llama_get_memory(context_.get()) == nullptr) {
    throw std::runtime_error("Plateau cannot run the architecture " + weights.facts().architecture +
                             ": it generates no text.");
  }
  backends_ = backends_of(*context_);
  stepper_ = std::make_unique<Stepper>(
      *context_, shape_,
      Stepper::Parts{weights.kernels(), threads, weights.cuda_kernel(), padding_ ? &*padding_ : nullptr});
  if (!stepper_->has_page_tables()) padding_.reset();
  // llama.cpp's own cache writes over cells that have left a window, which would take them from other
  // holders.
  if (!stepper_->has_page_tables() && weights.facts().sliding_window) shape_.prefix_sharing = false;
  if (weights.resident()) attach_threads(threads);

  traits_.adapters = static_cast<int>(weights.adapters().size());
  if (llama_model_has_encoder(weights.model())) {
    traits_.decoder_start = std::max(0, llama_model_decoder_start_token(weights.model()));
  }
  for (const Footprint& device : footprint()) traits_.cell_bytes += device.kv_bytes / pool_cells;
}

Context::~Context() = default;

// Without a pool of its own, ggml starts and ends its threads in every step.
void Context::attach_threads(int threads) {
  ggml_threadpool_params params = ggml_threadpool_params_default(threads);
  threads_.reset(cpu_function<ggml_threadpool*(ggml_threadpool_params*)>("ggml_threadpool_new")(&params),
                 cpu_function<void(ggml_threadpool*)>("ggml_threadpool_free"));
  llama_attach_threadpool(context_.get(), threads_.get(), threads_.get());
}

bool Context::has_paged_attention() const { return stepper_->has_paged_attention(); }

size_t Context::device_of(ggml_backend_t backend) const {
  return weights_.device_of(ggml_backend_sched_get_buffer_type(scheduler_of(*context_), backend));
}

void Context::note_working_bytes() {
  for (size_t device = 0; device < weights_.devices(); ++device) {
    int64_t bytes = 0;
    for (ggml_backend_t backend : backends_) {
      if (device_of(backend) != device) continue;
      bytes += static_cast<int64_t>(ggml_backend_sched_get_buffer_size(scheduler_of(*context_), backend)) +
               stepper_->gpu_bytes(backend);
    }
    working_bytes_[device] = bytes;
  }
}

int64_t Context::buffer_bytes() const {
  return std::accumulate(working_bytes_.begin(), working_bytes_.end(), int64_t{0});
}

std::vector<Footprint> Context::footprint() const {
  std::vector<Footprint> devices(weights_.devices());
  for (const BufferUse& use : buffer_uses(*context_)) {
    Footprint& device = devices[weights_.device_of(use.type)];
    device.weights_bytes += use.weights_bytes;
    device.kv_bytes += use.kv_bytes;
    device.compute_bytes += use.compute_bytes;
  }
  for (size_t device = 0; device < devices.size(); ++device) {
    devices[device].adapter_bytes = weights_.adapter_bytes(device);
  }
  // An encoder gets a row for each of its tokens, and its output is kept twice.
  const int64_t floats =
      traits_.decoder_start
          ? shape_.step_tokens * (vocabulary_.size() + int64_t{2} * llama_model_n_embd(weights_.model()))
          : shape_.step_outputs * int64_t{vocabulary_.size()};
  devices[0].logits_bytes = floats * int64_t{sizeof(float)};
  devices[0].scratch_bytes = stepper_->host_bytes();
  for (ggml_backend_t backend : backends_) {
    Footprint& device = devices[device_of(backend)];
    device.scratch_bytes += stepper_->gpu_bytes(backend);
    if (!weights_.resident() && stepper_->pools_scores() && device_of(backend) > 0)
      device.scratch_bytes +=
          static_cast<int64_t>(kPooledScoresShare * static_cast<double>(device.compute_bytes));
  }
  if (stepper_->has_page_tables()) return devices;
  const int64_t caches = weights_.facts().sliding_window ? 2 : 1;
  devices[0].reserve_bytes =
      caches * kHeapNodeBytes * (llama_n_ctx(context_.get()) + int64_t{shape_.sequences()} * shape_.context);
  return devices;
}

// Lays out the widest step over a full pool. The compute buffers grow if they must, and never shrink.
bool Context::reserve() {
  ggml_cgraph* graph = reserve_graph(*context_, shape_.step_tokens, shape_.sequences(), shape_.step_outputs);
  if (graph != nullptr)
    traits_.batch_invariant = traits_.batch_invariant && stepper_->is_batch_invariant(*graph);
  return graph != nullptr;
}

// The buffers are sized for a full pool, and a step touches only the part that it needs. Filling the pool
// would take minutes, so this finds each buffer through a one-node graph, and clears it.
bool Context::touch_compute_buffers() {
  ggml_backend_sched_t scheduler = scheduler_of(*context_);
  for (ggml_backend_t backend : backends_) {
    const ggml_context_ptr scratch(
        ggml_init({2 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
    ggml_tensor* input = ggml_new_tensor_1d(scratch.get(), GGML_TYPE_F32, 1);
    ggml_tensor* node = ggml_dup(scratch.get(), input);
    ggml_cgraph* graph = ggml_new_graph(scratch.get());
    ggml_build_forward_expand(graph, node);
    ggml_backend_sched_reset(scheduler);
    for (ggml_tensor* tensor : {input, node})
      ggml_backend_sched_set_tensor_backend(scheduler, tensor, backend);
    if (!ggml_backend_sched_alloc_graph(scheduler, graph)) return false;
    ggml_backend_buffer_clear(node->buffer, 0);
  }
  return reserve();
}

bool Context::use_adapter(int adapter) {
  if (adapter == adapter_) return true;
  switch_adapter(*context_, adapter == kNoAdapter ? nullptr : weights_.adapters()[adapter]);
  adapter_ = adapter;
  return reserve();
}

bool Context::rehearse_padded_sizes() {
  if (!padding_) return true;
  if (has_paged_attention()) return cuda::rehearse_sizes(*this, *padding_, nullptr);
  return cuda::rehearse_sizes(*this, *padding_, [&](int cells) { stepper_->set_least_span(cells); });
}

void Context::rehearse() {
  const SequenceId sequence = 0;
  const std::vector<Token> prompt(shape_.step_tokens);
  const EncoderInput input{prompt, {&sequence, 1}};
  std::vector<StepToken> step(shape_.step_tokens);
  for (int at = 0; at < shape_.step_tokens; ++at) step[at] = {0, at, sequence, at < shape_.step_outputs};

  take_logged_error();
  // Until a graph shows otherwise. That of each adapter is reserved below.
  traits_.batch_invariant = true;
  stepper_->skip_repeats(weights_.devices() == 1);
  bool ran = true;
  // Only the graph's size differs between adapters, and reserving it shows that. An encoder's graph cannot be
  // reserved, so it runs.
  for (int adapter = traits_.adapters - 1; adapter >= kNoAdapter && ran; --adapter) {
    ran = traits_.decoder_start ? encode({&input, 1}, adapter) && reserve() : use_adapter(adapter);
  }
  ran = ran && decode(step, kNoAdapter) && !logits(0).empty() && touch_compute_buffers();
  stepper_->skip_repeats(false);
  clear();
  // Last, because a CUDA graph holds the addresses that its tensors had.
  ran = ran && rehearse_padded_sizes();
  note_working_bytes();
  if (!ran) throw std::runtime_error("The model failed in its rehearsal: " + take_logged_error());
}

bool Context::encode(std::span<const EncoderInput> inputs, int adapter) {
  batch_->clear();
  for (const auto& [prompt, sequences] : inputs) {
    for (int at = 0; at < std::ssize(prompt); ++at) batch_->add(prompt[at], at, sequences, true);
  }
  // No job's sequence attends to the padding, since an encoder-decoder never uses its spare ones.
  const SequenceId spare = shape_.sequences() - 1;
  const int tokens = static_cast<int>(batch_->size());
  for (int at = 0; padding_ && tokens + at < padding_->encoder_widths.round_up(tokens); ++at)
    batch_->add(0, at, {&spare, 1}, true);
  return use_adapter(adapter) && stepper_->encode(batch_->view());
}

bool Context::decode(std::span<const StepToken> tokens, int adapter) {
  batch_->clear();
  for (const StepToken& token : tokens)
    batch_->add(token.token, token.position, {&token.sequence, 1}, token.wants_logits);
  if (padding_) batch_->pad(*padding_);
  // Should this step end the process, the reason that is given must be its own.
  take_logged_error();
  const bool decoded = use_adapter(adapter) && stepper_->decode(batch_->view(), adapter);
  note_working_bytes();
  return decoded;
}

std::span<const float> Context::logits(int index) {
  return {llama_get_logits_ith(context_.get(), index), static_cast<size_t>(vocabulary_.size())};
}

void Context::share(SequenceId from, SequenceId to, int begin, int end) {
  llama_memory_seq_cp(llama_get_memory(context_.get()), from, to, begin, end);
}

void Context::truncate(SequenceId sequence, int begin) {
  llama_memory_seq_rm(llama_get_memory(context_.get()), sequence, begin, -1);
}

int Context::cells_held(SequenceId sequence) const {
  llama_memory_t memory = llama_get_memory(context_.get());
  const llama_pos last = llama_memory_seq_pos_max(memory, sequence);
  return last < 0 ? 0 : last + 1 - llama_memory_seq_pos_min(memory, sequence);
}

void Context::clear() { llama_memory_clear(llama_get_memory(context_.get()), false); }

void Context::erase() { llama_memory_clear(llama_get_memory(context_.get()), true); }

}  // namespace plateau
