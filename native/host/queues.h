// What passes between threads. Every lock in the addon is in this file.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "core/check.h"
#include "core/workers.h"

namespace plateau {

// Items from any thread for one reader, who takes all of them at once. A writer never waits.
template <typename Item>
class Inbox {
 public:
  // The caller's own flow control keeps far below this.
  static constexpr size_t kCapacity = 1 << 16;

  void put(Item item) {
    const std::scoped_lock lock(mutex_);
    check(items_.size() < kCapacity, "an inbox has a bound");
    if (!closed_) items_.push_back(std::move(item));
    changed_.notify_one();
  }

  // Replaces `items` with what has come, waiting up to `patience` for the first. False once closed.
  bool take(std::vector<Item>& items, std::chrono::milliseconds patience) {
    items.clear();
    std::unique_lock lock(mutex_);
    if (patience.count() > 0) changed_.wait_for(lock, patience, [&] { return closed_ || !items_.empty(); });
    items.swap(items_);
    return !closed_;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Item> items_;
  bool closed_ = false;
};

// A fixed ring of bytes, from any thread to one reader. A writer waits while it is full.
class Outbox {
 public:
  // `on_readable` is called when the ring stops being empty. The reader then reads until it is empty again.
  Outbox(size_t capacity, std::function<void()> on_readable)
      : ring_(capacity), on_readable_(std::move(on_readable)) {}

  // The bytes stay together, whatever other threads write.
  void write(std::span<const uint8_t> bytes) {
    const std::scoped_lock turn(writer_mutex_);
    std::unique_lock lock(mutex_);
    while (!bytes.empty()) {
      drained_.wait(lock, [&] { return closed_ || size_ < ring_.size(); });
      if (closed_) return;
      if (size_ == 0) on_readable_();
      const size_t end = (begin_ + size_) % ring_.size();
      const size_t count = std::min({bytes.size(), ring_.size() - size_, ring_.size() - end});
      std::copy_n(bytes.data(), count, &ring_[end]);
      size_ += count;
      bytes = bytes.subspan(count);
    }
  }

  size_t read(std::span<uint8_t> bytes) {
    const std::scoped_lock lock(mutex_);
    const size_t count = std::min({bytes.size(), size_, ring_.size() - begin_});
    std::copy_n(&ring_[begin_], count, bytes.data());
    begin_ = (begin_ + count) % ring_.size();
    size_ -= count;
    drained_.notify_one();
    return count;
  }

  // Later writes are dropped.
  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    drained_.notify_one();
  }

 private:
  std::mutex writer_mutex_;
  std::mutex mutex_;
  std::condition_variable drained_;
  std::vector<uint8_t> ring_;
  std::function<void()> on_readable_;
  size_t begin_ = 0;
  size_t size_ = 0;
  bool closed_ = false;
};

// Threads that sleep between loops. The caller is worker 0, and does not wait for one that wakes too late.
class WorkerPool final : public Workers {
 public:
  explicit WorkerPool(int workers) {
    for (int worker = 1; worker < workers; ++worker) threads_.emplace_back([this, worker] { serve(worker); });
  }

  ~WorkerPool() override {
    {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
    }
    has_items_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

 private:
  void run(const Loop& loop) override {
    if (threads_.empty() || loop.items < 2) return Workers::run(loop);
    std::unique_lock lock(mutex_);
    loop_ = loop;
    taken_ = finished_ = 0;
    has_items_.notify_all();
    work(lock, 0);
    all_finished_.wait(lock, [&] { return finished_ == loop_.items; });
  }

  void serve(int worker) {
    std::unique_lock lock(mutex_);
    while (!closed_) {
      work(lock, worker);
      has_items_.wait(lock, [&] { return closed_ || taken_ < loop_.items; });
    }
  }

  // An item is a whole row of logits, so the lock is held for a small part of the time.
  void work(std::unique_lock<std::mutex>& lock, int worker) {
    while (taken_ < loop_.items) {
      const int item = taken_++;
      lock.unlock();
      loop_.call(loop_.data, item, worker);
      lock.lock();
      if (++finished_ == loop_.items) all_finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_items_;
  std::condition_variable all_finished_;
  Loop loop_{};
  int taken_ = 0;
  int finished_ = 0;
  bool closed_ = false;
  std::vector<std::thread> threads_;
};

// The last value that one thread set, for others to read.
template <typename Value>
class Latest {
 public:
  void set(const Value& value) {
    const std::scoped_lock lock(mutex_);
    value_ = value;
  }

  Value get() const {
    const std::scoped_lock lock(mutex_);
    return value_;
  }

 private:
  mutable std::mutex mutex_;
  Value value_;
};

}  // namespace plateau
