// The keys under which a store keeps rounds, and the order in which they are written (spec/loco.md).
#pragma once

#include <chrono>
#include <set>

#include "loco/contribution.h"
#include "repository/repository.h"

namespace pulsepack::loco {

std::string round_key(std::uint64_t round);
std::string contribution_key(std::uint64_t round, std::uint64_t rank);
std::string snapshot_key(std::uint64_t round);
// What the keys of a snapshot's packs start with.
std::string snapshot_prefix(std::uint64_t round);

// The ranks that have left something in the store for one round.
struct Attendance {
  std::set<std::uint32_t> contributed;
  std::set<std::uint32_t> announced;
};

class RoundStore {
 public:
  RoundStore(Repository repository, std::vector<PublicKey> trust)
      : repository_(std::move(repository)), trust_(std::move(trust)) {}

  const Repository& repository() const { return repository_; }

  // Empty if the round is not sealed.
  std::optional<Round> find_round(std::uint64_t number) const;
  // Throws `missing` instead.
  Round fetch_round(std::uint64_t number) const;
  // Another trainer may seal it first, so read the round back to learn the result.
  void try_to_seal(const Round& round, const std::optional<SigningKey>& key) const;

  // Asks the others to wait for this rank.
  void announce(std::uint64_t round, std::uint32_t rank) const;
  // A directory can list one round only by going through all that it keeps. So in a long run, a call that
  // comes right after a listing asks only for the `awaited` ranks.
  Attendance attendance(std::uint64_t round, std::span<const std::uint32_t> awaited) const;

  bool has_contribution(std::uint64_t round, std::uint32_t rank) const;
  // False if its rank has another contribution in that round.
  bool put_contribution(const Contribution& contribution) const;
  // The contribution of `rank` to the round after `head`. Give `hash` if a sealed round names it.
  Contribution fetch_contribution(const Round& head, const Arrays& theta, std::uint64_t rank,
                                  const std::optional<Digest>& hash) const;

  // A copy that keeps small objects, for as long as it takes to catch up.
  RoundStore with_cache() const { return {repository_.with_cache(), trust_}; }
  // Fills that cache with these rounds and their contributions, side by side. It ignores what is wrong with
  // them.
  void prefetch(std::uint64_t first, std::uint64_t count) const;

  std::set<std::uint64_t> snapshot_rounds() const;
  Snapshot fetch_snapshot(std::uint64_t round) const;

  // Removes the snapshots and the contributions of the rounds below these. Returns the bytes freed.
  std::uint64_t remove_below(std::uint64_t snapshot_round, std::uint64_t contribution_round) const;

 private:
  Attendance list_attendance(std::uint64_t round) const;
  Bytes fetch_root(const std::string& key) const;

  Repository repository_;
  std::vector<PublicKey> trust_;
  mutable std::chrono::steady_clock::time_point next_listing_;
};

}  // namespace pulsepack::loco
