// Lets the engines of several models take turns at the CPU. A step's threads spin at every barrier, so two
// steps at once on the same cores take many times longer than one after the other.
//
// A turn is worth waiting for only while the engine that has it computes. One that is blocked or stopped
// leaves the cores free, so the others go on without it.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>
#include <optional>
#include <string>
#include <thread>

namespace plateau {

// Tells whether another process uses the CPU, from its CPU clock.
class ActivityMeter {
 public:
  // False until the process has been watched for a whole period. After that, the last period decides.
  bool is_idle(pid_t process) {
    const auto now = std::chrono::steady_clock::now();
    if (process == process_ && now - read_at_ < kPeriod) return idle_;
    const auto cpu_time = cpu_time_of(process);
    idle_ = process == process_ && cpu_time && *cpu_time - cpu_time_ < (now - read_at_) / kIdleRatio;
    process_ = process;
    read_at_ = now;
    cpu_time_ = cpu_time.value_or(cpu_time_);
    return idle_;
  }

 private:
  static constexpr std::chrono::milliseconds kPeriod{500};
  // A hung engine still answers its watchdog, which takes far less than this part of its time.
  static constexpr int kIdleRatio = 20;

  static std::optional<std::chrono::nanoseconds> cpu_time_of([[maybe_unused]] pid_t process) {
#ifdef __linux__
    clockid_t clock{};
    timespec time{};
    if (clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &time) == 0)
      return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
#endif
    return std::nullopt;
  }

  pid_t process_ = 0;
  std::chrono::steady_clock::time_point read_at_;
  std::chrono::nanoseconds cpu_time_{};
  bool idle_ = false;
};

// A lock between processes, on one byte of a file. The kernel unlocks it if its holder dies.
class ByteLock {
 public:
  ByteLock(int file, int byte) : file_(file), byte_(byte) {}

  // Returns without the lock if its holder is idle. The kernel's own wait has no timeout, so this polls, with
  // pauses that add little to the wait.
  void lock_unless_holder_is_idle() {
    const auto start = std::chrono::steady_clock::now();
    while (!try_lock()) {
      struct flock held = range(F_WRLCK);
      if (fcntl(file_, F_GETLK, &held) == 0 && held.l_type != F_UNLCK && holder_.is_idle(held.l_pid)) return;
      const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
      std::this_thread::sleep_for(std::clamp(waited / kPausesInAWait, kShortestPause, kLongestPause));
    }
    holder_ = {};
  }

  // Does nothing to another process's lock.
  void unlock() const {
    const struct flock free = range(F_UNLCK);
    if (file_ >= 0) fcntl(file_, F_SETLK, &free);
  }

 private:
  static constexpr int kPausesInAWait = 32;
  static constexpr std::chrono::nanoseconds kShortestPause = std::chrono::microseconds(50);
  static constexpr std::chrono::nanoseconds kLongestPause = std::chrono::milliseconds(10);

  struct flock range(short type) const {
    struct flock range {};
    range.l_type = type;
    range.l_start = byte_;
    range.l_len = 1;
    return range;
  }

  // False only if another process has it. Without a file, or locks on it, there is nothing to wait for.
  bool try_lock() const {
    const struct flock wanted = range(F_WRLCK);
    return file_ < 0 || fcntl(file_, F_SETLK, &wanted) == 0 || (errno != EAGAIN && errno != EACCES);
  }

  int file_;
  int byte_;
  ActivityMeter holder_;
};

// With no file it does nothing.
class CpuTurns {
 public:
  explicit CpuTurns(const std::string& path = "") : file_(open(path.c_str(), O_RDWR | O_CLOEXEC)) {}
  ~CpuTurns() {
    if (file_ >= 0) close(file_);
  }
  CpuTurns(const CpuTurns&) = delete;
  CpuTurns& operator=(const CpuTurns&) = delete;

  // Whoever waits for the CPU holds a turnstile, so the engine that has just stepped cannot go again first.
  void take() {
    turnstile_.lock_unless_holder_is_idle();
    cpu_.lock_unless_holder_is_idle();
    turnstile_.unlock();
  }

  void give_back() const { cpu_.unlock(); }

 private:
  int file_;
  ByteLock turnstile_{file_, 0};
  // Not the next byte, or the kernel would merge the two locks.
  ByteLock cpu_{file_, 2};
};

}  // namespace plateau
