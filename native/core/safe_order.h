// The banker's algorithm, for one kind of resource. The pool is safe if its jobs could all finish in some
// order, each using its whole limit and then giving back what it holds. Only what keeps it safe is granted.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/model.h"
#include "core/request.h"

namespace plateau {

class SafeOrder {
 public:
  explicit SafeOrder(int capacity) { entries_.reserve(capacity); }
  static size_t bytes_for(int capacity) { return capacity * sizeof(Entry); }

  void clear() { entries_.clear(); }
  // `need` is the most cells that the job may still ask for. Among equal needs, the older job goes first.
  void add(SequenceId id, int64_t need, JobId job) { entries_.push_back({id, need, job, 0}); }

  // Whether the jobs are safe. A job that finishes only adds to what is free, so if any order works, that of
  // the smallest need first does. `finish(id)` is called in that order, and gives the cells that come free.
  template <typename Finish>
  bool arrange(int64_t free_cells, Finish finish) {
    std::ranges::sort(entries_, {}, [](const Entry& entry) { return std::pair(entry.need, entry.job); });
    for (Entry& entry : entries_) {
      entry.slack = free_cells - entry.need;
      if (entry.slack < 0) return false;
      free_cells += finish(entry.id);
    }
    return true;
  }

  // Cells given to a job are lost to those before it in the order, and come back in time for those after it.
  // So the first job is never refused.
  bool try_grant(SequenceId id, int64_t cells) {
    const auto own = std::ranges::find(entries_, id, &Entry::id);
    if (std::any_of(entries_.begin(), own, [&](const Entry& entry) { return entry.slack < cells; }))
      return false;
    for (auto earlier = entries_.begin(); earlier != own; ++earlier) earlier->slack -= cells;
    return true;
  }

 private:
  struct Entry {
    SequenceId id;
    int64_t need;
    JobId job;
    // What would be left over while this job finishes.
    int64_t slack;
  };

  std::vector<Entry> entries_;
};

}  // namespace plateau
