#include "llama/adapter_switch.h"

#include <llama-context.h>
#include <llama.h>

#include <utility>

#include "core/check.h"

namespace plateau {
namespace {

// The flag is private. An explicit instantiation is the one place where C++ lets us name such a member.
bool& wants_new_scheduler(llama_context& context);
template <bool llama_context::*kFlag>
struct Access {
  friend bool& wants_new_scheduler(llama_context& context) { return context.*kFlag; }
};
template struct Access<&llama_context::sched_need_reserve>;

}  // namespace

// llama.cpp would free the scheduler with its buffers, and make them again, in case the graph has outgrown
// it. Ours has room, since every adapter is loaded before the context. Freeing a buffer between steps also
// crashes the software Vulkan device of Mesa 22.3.
void switch_adapter(llama_context& context, llama_adapter_lora* adapter) {
  float scale = 1;
  llama_set_adapters_lora(&context, &adapter, adapter != nullptr ? 1 : 0, &scale);
  check(std::exchange(wants_new_scheduler(context), false), "llama.cpp's library matches its headers");
}

}  // namespace plateau
