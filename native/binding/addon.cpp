// The N-API face of the host. src/addon/addon.ts describes it.
#include <napi.h>

#include <memory>

#include "host/host.h"

namespace plateau {
namespace {

// What the host's threads need of JavaScript. It outlives them, and perhaps the wrapper too.
struct Bridge {
  std::unique_ptr<Host> host;
  Napi::Reference<Napi::Uint8Array> window;
  Napi::FunctionReference on_closed;
};

using BridgeOwner = std::shared_ptr<Bridge>;

void deliver(Napi::Env env, Napi::Function on_output, BridgeOwner* owner, void* /*unused*/) {
  if (env == nullptr) return;
  const Bridge& bridge = **owner;
  Napi::Uint8Array window = bridge.window.Value();
  while (const size_t length = bridge.host->read({window.Data(), window.ElementLength()})) {
    try {
      on_output.Call({Napi::Number::New(env, static_cast<double>(length))});
    } catch (const Napi::Error& error) {
      napi_fatal_exception(env, error.Value());
    }
  }
}

// Runs when the host has freed everything, or when Node tears the environment down.
void finish(Napi::Env env, void* /*unused*/, BridgeOwner* owner) {
  const std::unique_ptr<BridgeOwner> last(owner);
  Bridge& bridge = **owner;
  bridge.host.reset();
  bridge.window.Reset();
  // The C call, because it may fail in a teardown, where nobody listens.
  napi_make_callback(env, nullptr, env.Global(), bridge.on_closed.Value(), 0, nullptr, nullptr);
  bridge.on_closed.Reset();
}

class Engine : public Napi::ObjectWrap<Engine> {
 public:
  static Napi::Function define(Napi::Env env) {
    return DefineClass(env, "Engine",
                       {InstanceMethod<&Engine::write>("write"), InstanceMethod<&Engine::close>("close")});
  }

  explicit Engine(const Napi::CallbackInfo& info) : ObjectWrap(info), bridge_(std::make_shared<Bridge>()) {
    bridge_->window = Napi::Persistent(info[0].As<Napi::Uint8Array>());
    bridge_->on_closed = Napi::Persistent(info[2].As<Napi::Function>());
    const auto wake = Napi::TypedThreadSafeFunction<BridgeOwner, void, deliver>::New(
        info.Env(), info[1].As<Napi::Function>(), "plateau", 0, 1, new BridgeOwner(bridge_), finish);
    bridge_->host = std::make_unique<Host>([wake] { wake.NonBlockingCall(); }, [wake] { wake.Release(); });
  }

 private:
  void write(const Napi::CallbackInfo& info) {
    auto bytes = info[0].As<Napi::Uint8Array>();
    const size_t length = std::min<size_t>(info[1].As<Napi::Number>().Uint32Value(), bytes.ElementLength());
    if (bridge_->host) bridge_->host->write({bytes.Data(), length});
  }

  void close(const Napi::CallbackInfo& /*info*/) {
    if (bridge_->host) bridge_->host->close();
  }

  BridgeOwner bridge_;
};

Napi::Object init(Napi::Env env, Napi::Object exports) {
  exports.Set("Engine", Engine::define(env));
  return exports;
}

}  // namespace
}  // namespace plateau

using plateau::init;
NODE_API_MODULE(plateau, init)
