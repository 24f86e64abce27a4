#include "loco/sealed_state.h"

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "loco/packs.h"

namespace pulsepack::loco {
namespace {

bool is_step_of(const OuterStep& step, const Round& round) {
  using Bits = std::array<std::uint32_t, 3>;
  return step.members() == round.members &&
         std::bit_cast<Bits>(step.settings()) == std::bit_cast<Bits>(round.settings);
}

}  // namespace

void SealedState::open(const std::optional<SigningKey>& key) {
  if (!rounds_.find_round(0)) {
    state_.momentum.fill_with_zeros();
    Round first{.settings = {0, 0, 0}, .result = {state_.theta.digest(pool_), state_.momentum.digest(pool_)}};
    fill_random(runtime_, first.origin.run.bytes);
    rounds_.try_to_seal(first, key);
  }
  join();
}

void SealedState::join() {
  head_ = rounds_.fetch_round(0);
  try {
    if (load_snapshot_from(0)) return;
  } catch (const Error& error) {
    if (!can_replace(Supplier::peer, error) || state_.theta.digest(pool_) != head_.result.theta) throw;
  }
  start_at_round_zero();
}

void SealedState::start_at_round_zero() {
  with_error_context(round_key(0), [&] {
    const Digest theta = state_.theta.digest(pool_);
    if (theta != head_.result.theta) {
      fail(ErrorClass::wrong_base,
           "the run started from the theta {}, and this is {}; give every trainer the same weights, or have "
           "one take a snapshot",
           head_.result.theta.hex(), theta.hex());
    }
    state_.momentum.fill_with_zeros();
    if (state_.momentum.digest(pool_) != head_.result.momentum)
      fail(ErrorClass::mismatch, "its momentum is not zero");
  });
}

bool SealedState::load_snapshot_from(std::uint64_t lowest_round) {
  std::map<std::uint64_t, std::exception_ptr> refusals;
  for (;;) {
    // Listed anew each time, since another trainer may have replaced a snapshot with a newer one meanwhile.
    std::set<std::uint64_t> untried = rounds_.snapshot_rounds();
    std::erase_if(untried,
                  [&](std::uint64_t round) { return round < lowest_round || refusals.contains(round); });
    if (untried.empty()) break;
    const std::uint64_t round = *untried.rbegin();
    try {
      with_error_context(snapshot_key(round), [&] {
        const Snapshot snapshot = rounds_.fetch_snapshot(round);
        if (snapshot.origin.run != head_.origin.run) fail(ErrorClass::rollback, "it belongs to another run");
        load(snapshot, rounds_.repository(), snapshot_prefix(round));
      });
      return true;
    } catch (const Error& error) {
      if (!can_replace(Supplier::peer, error)) throw;
      refusals[round] = std::current_exception();
      notify(runtime_, NoticeKind::peer,
             fmt::format("refused the snapshot of round {} ({}): {}", round,
                         pulsepack::name_of(error.error_class()), error.what()));
    }
  }
  if (!refusals.empty()) std::rethrow_exception(refusals.rbegin()->second);
  return false;
}

void SealedState::load(const Snapshot& snapshot, const Repository& from, const std::string& prefix) {
  Round round = rounds_.fetch_round(snapshot.round);
  if (round.origin.run != snapshot.origin.run)
    fail(ErrorClass::rollback, "it belongs to another run than the store");
  const FetchedArrays theta(from, prefix, snapshot.theta, state_.theta, pool_);
  const FetchedArrays momentum(from, prefix, snapshot.momentum, state_.momentum, pool_);
  if (StateDigests{theta.digest(), momentum.digest()} != round.result) {
    fail(ErrorClass::mismatch,
         "it does not give the digests of round {}; do the tensors have the run's names and shapes?",
         round.number);
  }
  theta.commit();
  momentum.commit();
  head_ = std::move(round);
}

Snapshot SealedState::save(const Repository& to, const std::string& prefix) const {
  if (StateDigests{state_.theta.digest(pool_), state_.momentum.digest(pool_)} != head_.result) {
    fail(ErrorClass::wrong_base,
         "theta or the momentum was changed after round {}; only a round may change them", head_.number);
  }
  return {{head_.origin.run},
          head_.number,
          put_arrays(to, prefix, state_.theta, pool_),
          put_arrays(to, prefix, state_.momentum, pool_)};
}

void SealedState::catch_up(const Gathered& gathered) {
  const RoundStore from = rounds_.with_cache();
  std::uint64_t applied = 0;
  std::uint64_t fetched_to = 0;
  while (const std::optional<Round> round = from.find_round(head_.number + 1)) {
    // A trainer that is several rounds behind is likely to be many behind.
    const std::uint64_t ahead = std::min<std::uint64_t>(applied++, from.repository().parallelism());
    if (ahead > 1 && round->number >= fetched_to) {
      from.prefetch(round->number, ahead);
      fetched_to = round->number + ahead;
    }
    try {
      with_error_context(round_key(round->number), [&] { apply(*round, gathered, from); });
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::missing || !load_snapshot_from(round->number)) throw;
      notify(
          runtime_, NoticeKind::fallback,
          fmt::format("round {} was cleaned up; took the snapshot of round {}", round->number, head_.number));
    }
  }
}

void SealedState::apply(const Round& round, const Gathered& gathered, const RoundStore& from) {
  if (round.origin.run != head_.origin.run || round.parent != head_.origin.hash) {
    fail(ErrorClass::rollback, "it does not continue round {} of this run; was the store replaced?",
         head_.number);
  }
  std::optional<OuterStep> fresh;
  const OuterStep& step =
      gathered.step && is_step_of(*gathered.step, round) && gathered.round == round.number
          ? *gathered.step
          : fresh.emplace(state_, head_.result.theta, contributions_of(round, gathered, from), round.settings,
                          pool_, runtime_);
  if (step.result() != round.result) {
    fail(ErrorClass::mismatch,
         "its outer step does not give the digests that it states; nothing was changed");
  }
  step.commit();
  head_ = round;
}

std::vector<Contribution> SealedState::contributions_of(const Round& round, const Gathered& gathered,
                                                        const RoundStore& from) const {
  std::vector<Contribution> contributions(round.members.size());
  ThreadPool(rounds_.repository().parallelism())
      .for_each(contributions.size(), [&](unsigned, std::uint64_t i) {
        const Member& member = round.members[i];
        const auto found = gathered.contributions.find(static_cast<std::uint32_t>(member.rank));
        const bool is_gathered = gathered.round == round.number && found != gathered.contributions.end() &&
                                 found->second.root.origin.hash == member.contribution;
        contributions[i] =
            is_gathered ? found->second
                        : from.fetch_contribution(head_, state_.theta, member.rank, member.contribution);
      });
  return contributions;
}

}  // namespace pulsepack::loco
