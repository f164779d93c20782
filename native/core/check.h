// Assertions for programmers' errors. They stay on in release builds: the worker restarts a dead engine.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace plateau {

inline void check(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "broken invariant: %s\n", claim);
  std::abort();
}

}  // namespace plateau
