// The jobs that have no lease yet, and which of them may go next: owners take turns, and priority orders the
// jobs of each.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/owners.h"
#include "core/request.h"

namespace plateau {

class WaitingLine {
 public:
  static constexpr size_t kCapacity = 8192;
  // How often a job may be passed. It bounds two things, so that no job starves: later jobs of a sooner
  // priority that pass their owner's oldest job, and jobs that fit passing one that does not.
  static constexpr int kMostOvertakes = 8;

  struct Entry {
    std::unique_ptr<const Request> request;
    uint64_t arrival;
    // By jobs that stood behind it.
    int overtakes = 0;
  };

  explicit WaitingLine(Owners& owners) : owners_(owners) {
    entries_.reserve(kCapacity);
    candidates_.reserve(kMostCandidates);
  }

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  // How many jobs have ever been added.
  uint64_t arrivals() const { return arrivals_; }
  bool full() const { return entries_.size() == kCapacity; }

  // By priority, and then by arrival.
  std::span<const Entry> entries_of(OwnerId owner) const {
    // Not `ranges::equal_range`: Clang 14 cannot compile the subrange that it returns.
    return {std::ranges::lower_bound(entries_, owner, {}, owner_of),
            std::ranges::upper_bound(entries_, owner, {}, owner_of)};
  }

  void add(std::unique_ptr<const Request> request) {
    owners_.on_arrival(request->owner);
    Entry entry{std::move(request), arrivals_++};
    const auto place = std::ranges::upper_bound(entries_, rank_of(entry), {}, rank_of);
    entries_.insert(place, std::move(entry));
  }

  // The jobs that may start now, to be tried in this order. Empty only if the line is.
  std::span<const Entry* const> candidates() {
    candidates_.clear();
    for (const Owners::Account& account : owners_.in_turn()) {
      const auto entries = entries_of(account.id);
      if (!entries.empty() && account.oldest_overtakes >= kMostOvertakes) {
        candidates_.push_back(&oldest_of(entries));
        return candidates_;
      }
      for (const Entry& entry : entries) {
        candidates_.push_back(&entry);
        if (entry.overtakes >= kMostOvertakes || candidates_.size() == kMostCandidates) return candidates_;
      }
    }
    return candidates_;
  }

  // Takes one of the latest candidates out. The caller starts it, and tells `Owners`.
  std::unique_ptr<const Request> start(const Entry& candidate) {
    const OwnerId owner = owner_of(candidate);
    const auto own = entries_of(owner);
    int& oldest_overtakes = owners_[owner].oldest_overtakes;
    oldest_overtakes = &candidate == &oldest_of(own) ? 0 : oldest_overtakes + 1;
    for (const Entry* passed = own.data(); passed != &candidate; ++passed) ++position_of(*passed)->overtakes;
    for (const Entry* passed : candidates_) {
      if (owner_of(*passed) == owner) break;
      ++position_of(*passed)->overtakes;
    }
    return remove(candidate);
  }

  // Null if no such job waits.
  std::unique_ptr<const Request> withdraw(JobId id) {
    const auto found = std::ranges::find(entries_, id, [](const Entry& entry) { return entry.request->id; });
    if (found == entries_.end()) return nullptr;
    owners_.on_withdrawal(owner_of(*found));
    return remove(*found);
  }

 private:
  // Each is tried before every step that has a free slot, so there are few.
  static constexpr size_t kMostCandidates = 8;

  static OwnerId owner_of(const Entry& entry) { return entry.request->owner; }
  static std::pair<OwnerId, int> rank_of(const Entry& entry) {
    return {entry.request->owner, entry.request->priority};
  }
  static const Entry& oldest_of(std::span<const Entry> entries) {
    return *std::ranges::min_element(entries, {}, &Entry::arrival);
  }

  std::vector<Entry>::iterator position_of(const Entry& entry) {
    return entries_.begin() + (&entry - entries_.data());
  }

  std::unique_ptr<const Request> remove(const Entry& entry) {
    const auto position = position_of(entry);
    auto request = std::move(position->request);
    entries_.erase(position);
    return request;
  }

  Owners& owners_;
  // Sorted by `rank_of`.
  std::vector<Entry> entries_;
  std::vector<const Entry*> candidates_;
  uint64_t arrivals_ = 0;
};

}  // namespace plateau
