// Lets the engines of several models take turns at the CPU. A step's threads spin at every barrier, so two
// steps at once on the same cores take many times longer than one after the other.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>

namespace plateau {

// It locks bytes of a file, which the kernel unlocks if the engine dies. With no file it does nothing.
class CpuTurns {
 public:
  explicit CpuTurns(const std::string& path = "") : file_(open(path.c_str(), O_RDWR | O_CLOEXEC)) {}
  ~CpuTurns() {
    if (file_ >= 0) close(file_);
  }
  CpuTurns(const CpuTurns&) = delete;
  CpuTurns& operator=(const CpuTurns&) = delete;

  // Whoever waits for the CPU holds a turnstile, so the engine that has just stepped cannot go again first.
  void lock() const {
    set(kTurnstile, F_WRLCK);
    set(kCpu, F_WRLCK);
    set(kTurnstile, F_UNLCK);
  }

  void unlock() const { set(kCpu, F_UNLCK); }

 private:
  static constexpr int kTurnstile = 0;
  // Not next to it, or the kernel would merge the two locks.
  static constexpr int kCpu = 2;

  void set(int byte, short type) const {
    struct flock range {};
    range.l_type = type;
    range.l_start = byte;
    range.l_len = 1;
    while (file_ >= 0 && fcntl(file_, F_SETLKW, &range) != 0 && errno == EINTR) continue;
  }

  int file_;
};

}  // namespace plateau
