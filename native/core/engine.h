// Continuous batching on one thread. It has no clock and no lock, and a step allocates nothing.
#pragma once

#include <memory>
#include <vector>

#include "core/constraint.h"
#include "core/generator.h"
#include "core/image_encoder.h"
#include "core/listener.h"
#include "core/live_batch.h"
#include "core/model.h"
#include "core/owners.h"
#include "core/scheduler.h"
#include "core/waiting_line.h"

namespace plateau {

class Engine {
 public:
  Engine(const Shape& shape, Model& model, Grammars& grammars, Listener& listener, Workers& workers);
  // What an engine of this shape allocates, all of it in its constructor.
  static size_t bytes_for(const Shape& shape, const Vocabulary& vocabulary, const Grammars& grammars);

  void submit(std::unique_ptr<const Request> request);
  // Does nothing if the job has ended.
  void cancel(JobId id);
  // For a job that awaits them. Does nothing if the job has ended.
  void probe(JobId id, Probes probes);
  // For the listener's `wants_pixels`. Any thread may write to a slot that is lent.
  ImageSlot& image_slot(int index) { return images_.slot(index); }
  // Once a scope's jobs have ended: gives up what is kept for its next job.
  void end_scope(ScopeId scope);
  // Gives up the prefixes whose time is over. Call it before each step, and now and then while any is kept.
  void set_time(Milliseconds now);
  // Starts the waiting jobs that the pool can take, and asks for the pixels that prefills have come to.
  void admit();
  // Encodes some of an image, chooses tokens, runs the model on them, samples, and retires the jobs that end.
  void step();

  bool idle() const { return waiting_.empty() && live_.jobs().empty(); }
  // Whether a step would find nothing to run until a caller sends probes or pixels. Ask after `admit`.
  bool awaits_caller() const;
  Stats stats() const;

 private:
  void admit_wave();
  Job& start(const WaitingLine::Entry& entry);
  void run(const Step& step);
  void run_again_apart(const Step& step);
  void record_prefill(const Piece& piece, int logits_index);
  void record_answer(const Piece& piece, int logits_index);
  void catch_up(Job& job);
  void generate(Job& job);
  void retire_ended();

  Shape shape_;
  Model& model_;
  Grammars& grammars_;
  Listener& listener_;
  Owners owners_;
  WaitingLine waiting_;
  LiveBatch live_;
  ImageEncoder images_;
  Scheduler scheduler_;
  Generator generator_;
  std::vector<EncoderInput> wave_;
  Stats counts_;
};

}  // namespace plateau
