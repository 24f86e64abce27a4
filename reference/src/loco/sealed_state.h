// Theta and the momentum at one sealed round, with the methods that advance them to a later round.
#pragma once

#include <map>

#include "loco/outer_step.h"
#include "loco/round_store.h"

namespace pulsepack::loco {

// The contributions that a trainer has fetched for one round, so that they are not fetched again.
struct Gathered {
  std::uint64_t round = 0;
  std::map<std::uint32_t, Contribution> contributions;  // by rank
  std::optional<OuterStep> step;
};

// Call open(), join() or load() first. After an error the state is still that of head().
class SealedState {
 public:
  SealedState(const RoundStore& rounds, const SharedState& state, ThreadPool& pool, const Runtime& runtime)
      : rounds_(rounds), state_(state), pool_(pool), runtime_(runtime) {}

  const Round& head() const { return head_; }

  // Seals round 0 with the theta that the state has, unless the store has a run, and joins.
  void open(const std::optional<SigningKey>& key);
  // Starts from the newest valid snapshot, or else at round 0 from the theta that the state has.
  void join();
  // Takes the state from a snapshot whose packs are in `from`.
  void load(const Snapshot& snapshot, const Repository& from, const std::string& prefix);
  // Puts the state's packs in `to`, and returns the snapshot that lists them.
  Snapshot save(const Repository& to, const std::string& prefix) const;

  // Applies all rounds that are sealed. Where contributions are gone, it skips to a snapshot.
  void catch_up(const Gathered& gathered = {});

 private:
  void start_at_round_zero();
  // False if there is no snapshot of that round or a later one. If all are invalid, throws the newest's
  // error.
  bool load_snapshot_from(std::uint64_t lowest_round);
  void apply(const Round& round, const Gathered& gathered, const RoundStore& from);
  std::vector<Contribution> contributions_of(const Round& round, const Gathered& gathered,
                                             const RoundStore& from) const;

  const RoundStore& rounds_;
  const SharedState& state_;
  ThreadPool& pool_;
  const Runtime& runtime_;
  Round head_;
};

}  // namespace pulsepack::loco
