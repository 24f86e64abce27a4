// The keys under which a store keeps rounds, and the order in which they are written (spec/loco.md).
#pragma once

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
  Attendance attendance(std::uint64_t round) const;

  bool has_contribution(std::uint64_t round, std::uint32_t rank) const;
  // False if its rank has another contribution in that round.
  bool put_contribution(const Contribution& contribution) const;
  // The contribution of `rank` to the round after `head`. Give `hash` if a sealed round names it.
  Contribution fetch_contribution(const Round& head, const Arrays& theta, std::uint64_t rank,
                                  const std::optional<Digest>& hash) const;

  std::set<std::uint64_t> snapshot_rounds() const;
  Snapshot fetch_snapshot(std::uint64_t round) const;

  // Removes the snapshots and the contributions of the rounds below these. Returns the bytes freed.
  std::uint64_t remove_below(std::uint64_t snapshot_round, std::uint64_t contribution_round) const;

 private:
  Bytes fetch_root(const std::string& key) const;

  Repository repository_;
  std::vector<PublicKey> trust_;
};

}  // namespace pulsepack::loco
