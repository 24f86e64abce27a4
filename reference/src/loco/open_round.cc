#include "loco/open_round.h"

#include <algorithm>
#include <future>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"

namespace pulsepack::loco {

using std::chrono::milliseconds;

OpenRound::OpenRound(const RoundStore& rounds, const SharedState& state, const Round& head,
                     const TrainerOptions& options, ThreadPool& pool, const Runtime& runtime)
    : rounds_(rounds), state_(state), head_(head), options_(options), pool_(pool), runtime_(runtime) {
  gathered_.round = head.number + 1;
  for (const Member& member : head.members) expected_.insert(static_cast<std::uint32_t>(member.rank));
  for (std::uint32_t rank = 0; head.number == 0 && rank < options.trainers; ++rank) expected_.insert(rank);
}

void OpenRound::add_own(const Contribution& contribution) {
  gathered_.contributions.emplace(contribution.root.rank, contribution);
}

void OpenRound::wait() {
  const auto start = std::chrono::steady_clock::now();
  bool said_no_quorum = false;
  while (!rounds_.find_round(gathered_.round)) {
    const auto waited = std::chrono::duration_cast<milliseconds>(std::chrono::steady_clock::now() - start);
    collect();
    const bool is_late = waited >= options_.deadline;
    if (gathered_.contributions.size() >= options_.quorum && (is_late || awaited(expected_).empty()))
      return try_to_seal();
    if (is_late && !std::exchange(said_no_quorum, true)) {
      notify(runtime_, NoticeKind::waiting,
             fmt::format("round {} is past its deadline with {} of the {} members that it needs; waiting",
                         gathered_.round, gathered_.contributions.size(), options_.quorum));
    }
    // Polling adds about a quarter to a short wait, and costs little in a long one.
    sleep_for(runtime_, std::clamp(waited / 4, milliseconds(10), milliseconds(1000)));
  }
}

void OpenRound::collect() {
  Attendance ranks = rounds_.attendance(gathered_.round, awaited(expected_));
  expected_.merge(ranks.announced);
  const std::vector<std::uint32_t> fresh = awaited(ranks.contributed);
  // Each download keeps its own error, so that one bad contribution stops no other download.
  std::vector<std::packaged_task<Contribution()>> downloads;
  downloads.reserve(fresh.size());
  for (const std::uint32_t rank : fresh)
    downloads.emplace_back(
        [&, rank] { return rounds_.fetch_contribution(head_, state_.theta, rank, std::nullopt); });
  ThreadPool(rounds_.repository().parallelism()).for_each(downloads.size(), [&](unsigned, std::uint64_t i) {
    downloads[i]();
  });
  for (std::size_t i = 0; i < fresh.size(); ++i) {
    const std::uint32_t rank = fresh[i];
    try {
      Contribution contribution = downloads[i].get_future().get();
      check_entries(contribution, state_.theta, pool_);
      gathered_.contributions.emplace(rank, std::move(contribution));
    } catch (const Error& error) {
      if (!can_replace(Supplier::peer, error)) throw;
      refused_.insert(rank);
      notify(runtime_, NoticeKind::peer,
             fmt::format("refused the contribution of rank {} ({}): {}", rank,
                         pulsepack::name_of(error.error_class()), error.what()));
    }
  }
}

std::vector<std::uint32_t> OpenRound::awaited(const std::set<std::uint32_t>& among) const {
  std::vector<std::uint32_t> ranks;
  for (const std::uint32_t rank : among) {
    if (!gathered_.contributions.contains(rank) && !refused_.contains(rank)) ranks.push_back(rank);
  }
  return ranks;
}

void OpenRound::try_to_seal() {
  for (const std::uint32_t rank : awaited(expected_)) {
    notify(runtime_, NoticeKind::peer,
           fmt::format("rank {} has missed the deadline of round {}", rank, gathered_.round));
  }
  std::vector<Contribution> members;
  for (const auto& [rank, contribution] : gathered_.contributions) members.push_back(contribution);
  const OuterStep& step =
      gathered_.step.emplace(state_, head_.result.theta, std::move(members), options_.outer, pool_, runtime_);
  rounds_.try_to_seal({{head_.origin.run},
                       gathered_.round,
                       head_.origin.hash,
                       step.members(),
                       step.settings(),
                       step.result()},
                      options_.key);
}

}  // namespace pulsepack::loco
