// The jobs that have no lease yet, and which of them may go next.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "core/request.h"

namespace plateau {

class WaitingLine {
 public:
  static constexpr size_t kCapacity = 8192;
  // How often a job may be passed. It bounds two things, so that no job starves: later jobs of a sooner
  // priority that pass the oldest job, and jobs that fit passing one that does not.
  static constexpr int kMostOvertakes = 8;

  struct Entry {
    std::unique_ptr<const Request> request;
    uint64_t arrival;
    // By jobs that stood behind it.
    int overtakes = 0;
  };

  WaitingLine() { entries_.reserve(kCapacity); }

  // By priority, and then by arrival.
  std::span<const Entry> entries() const { return entries_; }
  bool empty() const { return entries_.empty(); }
  bool full() const { return entries_.size() == kCapacity; }

  void add(std::unique_ptr<const Request> request) {
    const auto before = [](int priority, const Entry& entry) { return priority < entry.request->priority; };
    const auto place = std::upper_bound(entries_.begin(), entries_.end(), request->priority, before);
    entries_.insert(place, {std::move(request), arrivals_++});
  }

  // The jobs that may start now, to be tried in this order. Empty only if the line is.
  std::span<const Entry> candidates() const {
    if (!empty() && oldest_overtakes_ >= kMostOvertakes) return {oldest(), 1};
    const auto front = entries().first(std::min(entries_.size(), kMostCandidates));
    const auto may_be_passed = [](const Entry& entry) { return entry.overtakes < kMostOvertakes; };
    const auto last = std::find_if_not(front.begin(), front.end(), may_be_passed);
    return {front.begin(), last == front.end() ? last : last + 1};
  }

  // Takes a candidate out to start it.
  std::unique_ptr<const Request> start(const Entry& candidate) {
    oldest_overtakes_ = &candidate == &*oldest() ? 0 : oldest_overtakes_ + 1;
    for (Entry* passed = entries_.data(); passed != &candidate; ++passed) ++passed->overtakes;
    return take(candidate.request->id);
  }

  // Null if no such job waits.
  std::unique_ptr<const Request> take(JobId id) {
    const auto is_it = [&](const Entry& entry) { return entry.request->id == id; };
    const auto found = std::find_if(entries_.begin(), entries_.end(), is_it);
    if (found == entries_.end()) return nullptr;
    auto request = std::move(found->request);
    entries_.erase(found);
    return request;
  }

 private:
  // Each is tried before every step that has a free slot, so there are few.
  static constexpr size_t kMostCandidates = 8;

  std::vector<Entry>::const_iterator oldest() const {
    const auto earlier = [](const Entry& a, const Entry& b) { return a.arrival < b.arrival; };
    return std::min_element(entries_.begin(), entries_.end(), earlier);
  }

  std::vector<Entry> entries_;
  uint64_t arrivals_ = 0;
  int oldest_overtakes_ = 0;
};

}  // namespace plateau
