#include "llama/internals/paged_memory.h"

#include <llama-context.h>
#include <llama-kv-cache-iswa.h>
#include <llama-kv-cache.h>
#include <llama-model.h>

#include <algorithm>
#include <typeinfo>
#include <utility>

#include "core/check.h"
#include "llama/internals/members.h"
#include "llama/internals/private_member.h"

namespace plateau {
namespace {

// GPU kernels want the span of cells in whole blocks, and a span that changes seldom lets graphs be reused.
constexpr int kSpanMultiple = 256;

// How many cells, from the first, a graph's attention spans.
EXPOSE_MEMBER(span_of, llama_kv_cache_context, int32_t, n_kv);

// A step's view of the cache, which leaves the cache's own list of cells alone.
template <typename Base>
struct StepContext final : Base {
  using Base::Base;
  bool apply() override { return true; }
};

void set_span(const llama_kv_cache_context* context, int span) {
  span_of(*const_cast<llama_kv_cache_context*>(context)) = span;
}

}  // namespace

bool PagedMemory::can_replace(llama_context& context) {
  const llama_memory_i& memory = *memory_of(context);
  return (typeid(memory) == typeid(llama_kv_cache) || typeid(memory) == typeid(llama_kv_cache_iswa)) &&
         context.get_cparams().causal_attn &&
         context.get_model().hparams.swa_type != LLAMA_SWA_TYPE_SYMMETRIC;
}

size_t PagedMemory::bytes_for(const PageTables::Size& size, int step_tokens, int caches) {
  constexpr size_t kUnusedCellBytes =
      2 * sizeof(llama_pos) + sizeof(llama_kv_cell_ext) + sizeof(llama_kv_cells::seq_set_t);
  return PageTables::bytes_for(size) + step_tokens * sizeof(TokenRun) +
         kUnusedCellBytes * size.cells * caches;
}

PagedMemory::PagedMemory(llama_memory_ptr cache, const PageTables::Size& size, int step_tokens)
    : cache_(std::move(cache)), pool_cells_(size.cells), tables_(size), runs_(step_tokens) {}

llama_memory_context_ptr PagedMemory::step_context(const llama_ubatch& step, std::vector<uint32_t> cells,
                                                   int span) const {
  const llama_kv_cache::slot_info_vec_t places{{.s0 = 0, .s1 = 0, .strm = {0}, .idxs = {std::move(cells)}}};
  if (!masks_are_read_) span = PageTables::kPageCells;
  if (auto* pair = dynamic_cast<llama_kv_cache_iswa*>(cache_.get())) {
    auto context =
        std::make_unique<StepContext<llama_kv_cache_iswa_context>>(pair, places, places, std::vector{step});
    set_span(context->get_base(), span);
    set_span(context->get_swa(), span);
    return context;
  }
  auto context = std::make_unique<StepContext<llama_kv_cache_context>>(
      static_cast<llama_kv_cache*>(cache_.get()), places, std::vector{step});
  set_span(context.get(), span);
  return context;
}

llama_memory_context_ptr PagedMemory::init_batch(llama_batch_allocr& batch, uint32_t most_tokens,
                                                 bool /*all_outputs*/) {
  batch.split_reset();
  const llama_ubatch step = batch.split_simple(most_tokens);
  check(step.n_tokens == batch.get_n_tokens(), "a step is one micro-batch");
  std::vector<uint32_t> cells(step.n_tokens);
  runs_.clear();
  for (int token = 0; token < std::ssize(cells); ++token) {
    const SequenceId id = step.seq_id[token][0];
    check(step.pos[token] == std::ssize(tables_.table(id)), "a token continues its sequence");
    cells[token] = tables_.append(id);
    const Cell* table = tables_.table(id).data();
    if (runs_.empty() || runs_.back().cells != table || runs_.back().tokens == TokenRun::kMostTokens)
      runs_.push_back({table, token, step.pos[token], 0});
    ++runs_.back().tokens;
  }
  return step_context(step, std::move(cells),
                      std::min(pool_cells_, GGML_PAD(tables_.cells_spanned(), kSpanMultiple)));
}

llama_memory_context_ptr PagedMemory::init_full() { return step_context({}, {0}, pool_cells_); }

llama_memory_context_ptr PagedMemory::init_update(llama_context* /*context*/, bool /*optimize*/) {
  return std::make_unique<llama_kv_cache_context>(LLAMA_MEMORY_STATUS_NO_UPDATE);
}

std::map<ggml_backend_buffer_type_t, size_t> PagedMemory::memory_breakdown() const {
  return cache_->memory_breakdown();
}

void PagedMemory::clear(bool data) {
  tables_.clear();
  if (data) cache_->clear(true);
}

bool PagedMemory::seq_rm(llama_seq_id id, llama_pos begin, llama_pos end) {
  check(id >= 0 && end < 0, "only the end of one sequence is removed");
  tables_.truncate(id, begin);
  return true;
}

void PagedMemory::seq_cp(llama_seq_id from, llama_seq_id to, llama_pos begin, llama_pos end) {
  tables_.share(from, to, begin, end);
}

llama_pos PagedMemory::seq_pos_min(llama_seq_id id) const { return tables_.table(id).empty() ? -1 : 0; }

llama_pos PagedMemory::seq_pos_max(llama_seq_id id) const {
  return static_cast<llama_pos>(tables_.table(id).size()) - 1;
}

void PagedMemory::unsupported() { check(false, "a sequence is never shifted or saved"); }

}  // namespace plateau
