#include "host/pump.h"

#include <chrono>
#include <utility>
#include <vector>

namespace plateau {
namespace {

using namespace std::chrono_literals;

Milliseconds now() { return std::chrono::steady_clock::now().time_since_epoch() / 1ms; }

}  // namespace

Pump::Pump(const Shape& shape, Model& model, Grammars& grammars, Outbox& outbox,
           std::function<void()> on_rest, const std::string& turns_file)
    : on_rest_(std::move(on_rest)),
      turns_(turns_file),
      events_(shape, [&outbox](std::span<const uint8_t> frames) { outbox.write(frames); }),
      workers_(shape.sampler_threads),
      placer_(shape, model.tower()),
      engine_(shape, model, grammars, events_, workers_),
      thread_([this] { run(); }) {}

Pump::~Pump() {
  commands_.close();
  thread_.join();
}

size_t Pump::bytes_for(const Shape& shape, const Vocabulary& vocabulary, const Grammars& grammars) {
  return EventWriter::bytes_for(shape) + ImagePlacer::bytes_for(shape) +
         Engine::bytes_for(shape, vocabulary, grammars);
}

Stats Pump::stats() const {
  Stats stats = stats_.get();
  stats.waits_for_turn = waits_for_turn_;
  return stats;
}

// They are one command, so no step falls between them. The pointer is there because a command must be
// copyable.
void Pump::submit(Requests requests) {
  commands_.put([this, all = std::make_shared<Requests>(std::move(requests))] {
    for (auto& request : *all) engine_.submit(std::move(request));
  });
}

void Pump::probe(JobId id, Probes probes) {
  commands_.put([this, id, probes = std::move(probes)]() mutable { engine_.probe(id, std::move(probes)); });
}

void Pump::run() {
  std::vector<Command> commands;
  bool resting = true;
  bool awaits_caller = false;
  const auto has_work = [&] { return !engine_.idle() && !awaits_caller; };
  const auto may_sleep = [&] { return resting && stats_.get().kv_tokens_kept == 0; };
  while (commands_.take(commands, has_work() ? 0ms : may_sleep() ? 1h : 250ms)) {
    engine_.set_time(now());
    if (commands.empty() && engine_.idle()) {
      stats_.set(engine_.stats());
      if (!std::exchange(resting, true)) on_rest_();
      continue;
    }
    resting = false;
    for (const Command& command : commands) command();
    // A step can be long, so what is known before it goes out first.
    engine_.admit();
    awaits_caller = engine_.awaits_caller();
    stats_.set(engine_.stats());
    events_.flush();
    if (engine_.idle()) continue;
    waits_for_turn_ = true;
    turns_.take();
    waits_for_turn_ = false;
    engine_.step();
    turns_.give_back();
    stats_.set(engine_.stats());
    events_.flush();
  }
}

}  // namespace plateau
