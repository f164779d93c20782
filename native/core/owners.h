// Whose job starts next: that of the owner who has been served the fewest tokens. This is start-time fair
// queueing, with a job's prompt and answer as its length.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "core/job.h"

namespace plateau {

class Owners {
 public:
  // It lasts while its owner has a job in the engine.
  struct Account {
    OwnerId id;
    int64_t served_tokens = 0;
    // What its running jobs are likely to generate still. Without this, an owner of long jobs could take
    // every slot before the first of them had cost it anything.
    int64_t expected_tokens = 0;
    int waiting = 0;
    int running = 0;
    // The number of its latest start among all starts, or 0. It decides a tie.
    uint64_t last_start = 0;
    // How many of its later jobs have started since its oldest waiting one became that.
    int oldest_overtakes = 0;
  };

  explicit Owners(size_t most_jobs) { accounts_.reserve(most_jobs); }

  // The owner whose turn it is comes first.
  std::span<const Account> in_turn() {
    std::ranges::sort(accounts_, {}, [](const Account& account) {
      return std::tuple(account.served_tokens + account.expected_tokens, account.last_start, account.id);
    });
    return accounts_;
  }

  Account& operator[](OwnerId id) { return *std::ranges::find(accounts_, id, &Account::id); }

  void on_arrival(OwnerId id) {
    if (std::ranges::count(accounts_, id, &Account::id) == 0) accounts_.push_back({id});
    Account& account = (*this)[id];
    // An owner saves up no credit while it asks for nothing.
    account.served_tokens = std::max(account.served_tokens, virtual_time_);
    ++account.waiting;
  }

  void on_withdrawal(OwnerId id) {
    --(*this)[id].waiting;
    close_idle_accounts();
  }

  void on_start(Job& job, int64_t expected_tokens) {
    virtual_time_ = INT64_MAX;
    for (const Account& account : accounts_) {
      if (account.waiting > 0) virtual_time_ = std::min(virtual_time_, account.served_tokens);
    }
    Account& account = (*this)[job.request->owner];
    --account.waiting;
    ++account.running;
    account.last_start = ++starts_;
    account.served_tokens += std::ssize(job.request->prompt);
    account.expected_tokens += job.expected_tokens = expected_tokens;
  }

  // Charges for the tokens that the job has generated since the last call.
  void on_step(Job& job) {
    int64_t generated = 0;
    for (const Sequence* sequence : job.sequences) generated += sequence->generated;
    // A probe rewinds its sequence.
    const int64_t tokens = std::max<int64_t>(0, generated - job.charged_tokens);
    const int64_t foreseen = std::min(tokens, job.expected_tokens);
    Account& account = (*this)[job.request->owner];
    job.charged_tokens += tokens;
    account.served_tokens += tokens;
    job.expected_tokens -= foreseen;
    account.expected_tokens -= foreseen;
  }

  void on_end(const Job& job) {
    Account& account = (*this)[job.request->owner];
    account.expected_tokens -= job.expected_tokens;
    --account.running;
    close_idle_accounts();
  }

 private:
  void close_idle_accounts() {
    std::erase_if(accounts_, [](const Account& account) { return account.waiting + account.running == 0; });
  }

  std::vector<Account> accounts_;
  // The fewest tokens that a waiting owner had been served, at the latest start.
  int64_t virtual_time_ = 0;
  uint64_t starts_ = 0;
};

}  // namespace plateau
