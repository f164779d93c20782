// The engine's thread. It takes commands between steps, and sleeps while there is no work. It also
// tells the engine the time.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "core/engine.h"
#include "core/image_placer.h"
#include "host/cpu_turns.h"
#include "host/queues.h"
#include "wire/event_writer.h"

namespace plateau {

using Requests = std::vector<std::unique_ptr<const Request>>;

class Pump {
 public:
  // `on_rest` is called, on the engine's thread, when it has had no work for a moment.
  Pump(const Shape& shape, Model& model, Grammars& grammars, Outbox& outbox, std::function<void()> on_rest,
       const std::string& turns_file = "");
  // Waits for the step that is running, and drops the jobs.
  ~Pump();
  static size_t bytes_for(const Shape& shape, const Vocabulary& vocabulary, const Grammars& grammars);

  // Before the request is submitted, and from one thread.
  void place_images(Request& request) { placer_.place(request); }
  // To a slot that the engine has lent. It does not wait for a step.
  bool write_pixels(int slot, size_t offset, std::span<const uint8_t> bytes) {
    return engine_.image_slot(slot).write(offset, bytes);
  }
  // These five reach the engine before its next step.
  void return_slot(int slot) {
    commands_.put([&lent = engine_.image_slot(slot)] { lent.take_back(); });
  }
  void submit(Requests requests);
  void probe(JobId id, Probes probes);
  void cancel(JobId id) {
    commands_.put([this, id] { engine_.cancel(id); });
  }
  void end_scope(ScopeId scope) {
    commands_.put([this, scope] { engine_.end_scope(scope); });
  }
  // As of the last step, so that a hung engine still answers.
  Stats stats() const;

 private:
  using Command = std::function<void()>;

  void run();

  std::function<void()> on_rest_;
  CpuTurns turns_;
  EventWriter events_;
  WorkerPool workers_;
  ImagePlacer placer_;
  Engine engine_;
  Inbox<Command> commands_;
  Latest<Stats> stats_;
  std::atomic<bool> waits_for_turn_ = false;
  std::thread thread_;
};

}  // namespace plateau
