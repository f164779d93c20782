// The jobs that have no lease yet, by priority and then by arrival.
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
  // After so many later jobs have passed it, the oldest job goes next, whatever its priority.
  static constexpr int kMostOvertakes = 8;

  struct Entry {
    std::unique_ptr<const Request> request;
    uint64_t arrival;
  };

  WaitingLine() { entries_.reserve(kCapacity); }

  std::span<const Entry> entries() const { return entries_; }
  bool empty() const { return entries_.empty(); }
  bool full() const { return entries_.size() == kCapacity; }

  void add(std::unique_ptr<const Request> request) {
    const auto before = [](int priority, const Entry& entry) { return priority < entry.request->priority; };
    const auto place = std::upper_bound(entries_.begin(), entries_.end(), request->priority, before);
    entries_.insert(place, {std::move(request), arrivals_++});
  }

  // Nothing passes this job while it waits for room, so small jobs cannot starve a large one.
  const Request& next() const {
    return *(overtakes_ < kMostOvertakes ? entries_.begin() : oldest())->request;
  }

  std::unique_ptr<const Request> take_next() {
    const JobId id = next().id;
    overtakes_ = id == oldest()->request->id ? 0 : overtakes_ + 1;
    return take(id);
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
  std::vector<Entry>::const_iterator oldest() const {
    const auto earlier = [](const Entry& a, const Entry& b) { return a.arrival < b.arrival; };
    return std::min_element(entries_.begin(), entries_.end(), earlier);
  }

  std::vector<Entry> entries_;
  uint64_t arrivals_ = 0;
  int overtakes_ = 0;
};

}  // namespace plateau
