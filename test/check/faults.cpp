// A preloaded library that makes the engine compute slightly wrong answers, and leaves the reference alone.
#include <dlfcn.h>
#include <ggml.h>

#include <cerrno>
#include <cstdlib>
#include <string_view>

namespace {

bool planted(std::string_view fault) {
  const char* wanted = std::getenv("WRONG");
  const bool in_reference = std::string_view(program_invocation_short_name).starts_with("plain-llama");
  return wanted != nullptr && wanted == fault && !in_reference;
}

// Node opens addons privately, so RTLD_NEXT cannot see llama.cpp's libraries.
template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libllama.v0.9.0.so", RTLD_LAZY | RTLD_NOLOAD), name));
}

float attention_scale(float scale) { return planted("attention") ? 1.05F * scale : scale; }

}  // namespace

ggml_tensor* ggml_flash_attn_ext(ggml_context* ctx, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v,
                                 ggml_tensor* mask, float scale, float max_bias, float logit_softcap) {
  static auto* const attend = original<decltype(ggml_flash_attn_ext)>("ggml_flash_attn_ext");
  return attend(ctx, q, k, v, mask, attention_scale(scale), max_bias, logit_softcap);
}

// T5 attends without flash attention.
ggml_tensor* ggml_soft_max_ext(ggml_context* ctx, ggml_tensor* a, ggml_tensor* mask, float scale,
                               float max_bias) {
  static auto* const soft_max = original<decltype(ggml_soft_max_ext)>("ggml_soft_max_ext");
  return soft_max(ctx, a, mask, attention_scale(scale), max_bias);
}

// The product of the feed-forward network's gate is too large, as it would be from wrong scales.
ggml_tensor* ggml_swiglu_split(ggml_context* ctx, ggml_tensor* a, ggml_tensor* b) {
  static auto* const gate = original<decltype(ggml_swiglu_split)>("ggml_swiglu_split");
  return gate(ctx, planted("gate") ? ggml_scale(ctx, a, 1.2F) : a, b);
}

// A GPU gives the least likely token for a greedy row.
ggml_tensor* ggml_argmax(ggml_context* ctx, ggml_tensor* a) {
  static auto* const argmax = original<decltype(ggml_argmax)>("ggml_argmax");
  static auto* const negate = original<decltype(ggml_neg)>("ggml_neg");
  return argmax(ctx, planted("greedy") ? negate(ctx, a) : a);
}

// Sends each token to the experts that suit it least.
ggml_tensor* ggml_argsort_top_k(ggml_context* ctx, ggml_tensor* a, int k) {
  static auto* const top_k = original<decltype(ggml_argsort_top_k)>("ggml_argsort_top_k");
  static auto* const negate = original<decltype(ggml_neg)>("ggml_neg");
  return top_k(ctx, planted("routing") ? negate(ctx, a) : a, k);
}

// In the model with an adapter, only the adapter's product is scaled.
ggml_tensor* ggml_scale(ggml_context* ctx, ggml_tensor* a, float s) {
  static auto* const scale = original<decltype(ggml_scale)>("ggml_scale");
  return scale(ctx, a, planted("adapter") ? 0.8F * s : s);
}

// A state forgets too fast.
ggml_tensor* ggml_gated_delta_net(ggml_context* ctx, ggml_tensor* q, ggml_tensor* k, ggml_tensor* v,
                                  ggml_tensor* g, ggml_tensor* beta, ggml_tensor* state, int64_t K) {
  static auto* const advance = original<decltype(ggml_gated_delta_net)>("ggml_gated_delta_net");
  return advance(ctx, q, k, v, planted("decay") ? ggml_scale(ctx, g, 1.2F) : g, beta, state, K);
}

// The same, since `dt` is negative in these models, and the decay grows with it.
ggml_tensor* ggml_ssm_scan(ggml_context* ctx, ggml_tensor* s, ggml_tensor* x, ggml_tensor* dt, ggml_tensor* A,
                           ggml_tensor* B, ggml_tensor* C, ggml_tensor* ids, int64_t K) {
  static auto* const scan = original<decltype(ggml_ssm_scan)>("ggml_ssm_scan");
  return scan(ctx, s, x, planted("decay") ? ggml_scale(ctx, dt, 0.9F) : dt, A, B, C, ids, K);
}
