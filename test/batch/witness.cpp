// A preloaded library that logs each row as llama.cpp computes it, and paces the engine. A kill cannot erase
// its log.
#include <dlfcn.h>
#include <fcntl.h>
#include <llama.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

namespace {

constexpr llama_token ROW_TOKEN = 1;
constexpr llama_token JOB_TOKEN = 2;

off_t size_of(const char* variable) {
  struct stat facts = {};
  return stat(std::getenv(variable), &facts) == 0 ? facts.st_size : 0;
}

}  // namespace

int32_t llama_decode(llama_context* ctx, llama_batch batch) {
  // Node opens addons privately, so RTLD_NEXT cannot see libllama.
  static auto* const decode = reinterpret_cast<decltype(llama_decode)*>(
      dlsym(dlopen("libllama.v0.9.0.so", RTLD_LAZY | RTLD_NOLOAD), "llama_decode"));
  static const int log = open(std::getenv("WITNESS_LOG"), O_WRONLY | O_APPEND);
  for (int32_t at = 0; at < batch.n_tokens; ++at) {
    const llama_token token = batch.token[at];
    while (token == ROW_TOKEN && size_of("WITNESS_LOG") >= size_of("WITNESS_LIMIT")) usleep(5000);
    if (token != ROW_TOKEN && token != JOB_TOKEN) continue;
    if (write(log, token == ROW_TOKEN ? std::getenv("WITNESS_NAME") : "!", 1) != 1) std::abort();
  }
  usleep(static_cast<useconds_t>(std::strtol(std::getenv("WITNESS_STEP_MICROSECONDS"), nullptr, 10)));
  return decode(ctx, batch);
}
