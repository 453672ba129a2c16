// Shares text work among short-lived threads. OpenMP's would go on spinning afterwards, on the
// cores that the model is using.
#pragma once

#include <algorithm>
#include <cstdint>
#include <future>
#include <vector>

namespace clstance::text {

// Cuts items into at most `threads` runs of about equal work, and of at least `least_work`, which
// should repay starting a thread. `work` has the running totals, from 0.
inline std::vector<int64_t> cut_evenly(const std::vector<int64_t>& work, int64_t least_work,
                                       int threads) {
  constexpr int kMostThreads = 8;
  const int64_t runs =
      std::clamp<int64_t>(work.back() / least_work, 1, std::clamp(threads, 1, kMostThreads));
  std::vector<int64_t> cuts;
  for (int64_t run = 0; run < runs; ++run) {
    cuts.push_back(std::ranges::lower_bound(work, work.back() * run / runs) - work.begin());
  }
  cuts.push_back(work.size() - 1);
  return cuts;
}

// Calls body(run) for each run between the cuts, the first in this thread.
template <typename Body>
void each_run(const std::vector<int64_t>& cuts, const Body& body) {
  std::vector<std::future<void>> others;
  for (size_t run = 1; run + 1 < cuts.size(); ++run) {
    others.push_back(std::async(std::launch::async, [&body, run] { body(run); }));
  }
  body(0);
  for (auto& other : others) other.get();
}

}  // namespace clstance::text
