// The addon without N-API: frames in, frames out. Calls are answered on a thread of their own, so that
// neither JavaScript nor the engine waits for a load or for the tokenizer.
#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <thread>

#include "host/queues.h"
#include "wire/frame.h"

namespace plateau {

class Host {
 public:
  // Both are called from other threads. `on_closed` is the last thing that any of them does.
  Host(std::function<void()> on_readable, std::function<void()> on_closed);
  ~Host();

  void write(std::span<const uint8_t> bytes);
  size_t read(std::span<uint8_t> bytes) { return outbox_.read(bytes); }
  // Returns at once. Open calls get no answer.
  void close();

 private:
  void serve();

  FrameReader reader_;
  Inbox<Bytes> frames_;
  Outbox outbox_;
  std::atomic<bool> closing_ = false;
  std::thread thread_;
};

}  // namespace plateau
