// Changes a context's adapter, and keeps its compute buffers.
#pragma once

struct llama_adapter_lora;
struct llama_context;

namespace plateau {

// `adapter` may be null, for none, and must differ from the one in use. Reserve a graph before the next step.
void switch_adapter(llama_context& context, llama_adapter_lora* adapter);

}  // namespace plateau
