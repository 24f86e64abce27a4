#include "loco/round_store.h"

#include <charconv>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "format/limits.h"
#include "loco/packs.h"

namespace pulsepack::loco {
namespace {

std::string key_stem(std::string_view folder, std::uint64_t round) {
  return fmt::format("{}{:010}", folder, round);
}

std::string rank_stem(std::uint64_t round, std::uint64_t rank) {
  return fmt::format("{}-{:05}", key_stem(kContributionFolder, round), rank);
}

std::string announcement_key(std::uint64_t round, std::uint64_t rank) {
  return rank_stem(round, rank) + ".coming";
}

std::optional<std::uint64_t> number_after(std::string_view prefix, std::string_view key) {
  std::uint64_t number = 0;
  if (std::from_chars(key.data() + prefix.size(), key.data() + key.size(), number).ec != std::errc()) {
    return std::nullopt;
  }
  return number;
}

// The round in a key of this folder. Empty for a name that no trainer made.
std::optional<std::uint64_t> round_in_key(std::string_view folder, const std::string& key) {
  const auto round = number_after(folder, key);
  if (!round) return std::nullopt;
  const bool is_ours =
      key.starts_with(key_stem(folder, *round) + "-") || key.starts_with(snapshot_key(*round));
  return is_ours ? round : std::nullopt;
}

}  // namespace

std::string round_key(std::uint64_t round) { return key_stem(kRoundFolder, round) + ".round"; }
std::string contribution_key(std::uint64_t round, std::uint64_t rank) {
  return rank_stem(round, rank) + ".contribution";
}
std::string snapshot_key(std::uint64_t round) { return key_stem(kSnapshotFolder, round) + ".snapshot"; }
std::string snapshot_prefix(std::uint64_t round) { return key_stem(kSnapshotFolder, round) + "-"; }

std::optional<Round> RoundStore::find_round(std::uint64_t number) const {
  const std::string key = round_key(number);
  const VersionedObject object = repository_.get(key, limits::kRoundSize);
  if (object.state == VersionedObject::State::absent) return std::nullopt;
  return with_error_context(key, [&] {
    Round round = decode_round(object.bytes, trust_);
    if (round.number != number) fail(ErrorClass::malformed, "it says that it is round {}", round.number);
    return round;
  });
}

Round RoundStore::fetch_round(std::uint64_t number) const {
  return with_error_context(round_key(number), [&] {
    std::optional<Round> round = find_round(number);
    if (!round)
      fail(ErrorClass::missing, "it is missing from {}; is that this run's store?",
           quote(repository_.location()));
    return std::move(*round);
  });
}

void RoundStore::try_to_seal(const Round& round, const std::optional<SigningKey>& key) const {
  repository_.compare_and_swap(round_key(round.number), encode_round(round, key), std::nullopt);
}

void RoundStore::announce(std::uint64_t round, std::uint32_t rank) const {
  repository_.put(announcement_key(round, rank), bytes_of("\n"));
}

Attendance RoundStore::attendance(std::uint64_t round, std::span<const std::uint32_t> awaited) const {
  constexpr std::uint64_t kRoundsOfAShortRun = 256;
  constexpr int kPauseInListings = 16;
  if (!repository_.capabilities().directory || round <= kRoundsOfAShortRun) return list_attendance(round);
  const auto start = std::chrono::steady_clock::now();
  Attendance ranks;
  if (start >= next_listing_) {
    ranks = list_attendance(round);
    const auto end = std::chrono::steady_clock::now();
    next_listing_ = end + kPauseInListings * (end - start);
    return ranks;
  }
  for (const std::uint32_t rank : awaited) {
    if (has_contribution(round, rank)) ranks.contributed.insert(rank);
  }
  return ranks;
}

Attendance RoundStore::list_attendance(std::uint64_t round) const {
  Attendance ranks;
  const std::string prefix = key_stem(kContributionFolder, round) + "-";
  for (const ListedObject& object : repository_.list(prefix)) {
    const auto rank = number_after(prefix, object.key);
    if (!rank || *rank >= limits::kTrainers) continue;
    if (object.key == contribution_key(round, *rank))
      ranks.contributed.insert(static_cast<std::uint32_t>(*rank));
    if (object.key == announcement_key(round, *rank))
      ranks.announced.insert(static_cast<std::uint32_t>(*rank));
  }
  return ranks;
}

bool RoundStore::has_contribution(std::uint64_t round, std::uint32_t rank) const {
  return repository_.size_of(contribution_key(round, rank)).has_value();
}

bool RoundStore::put_contribution(const Contribution& contribution) const {
  const ContributionRoot& root = contribution.root;
  const std::string key = contribution_key(root.round, root.rank);
  put_packs(repository_, rank_stem(root.round, root.rank) + "-", root.packs, contribution.packs);
  if (repository_.compare_and_swap(key, contribution.object, std::nullopt)) return true;
  return sha256(fetch_root(key)) == root.origin.hash;
}

Bytes RoundStore::fetch_root(const std::string& key) const {
  VersionedObject object = repository_.get(key, limits::kRootSize);
  if (object.state == VersionedObject::State::absent) {
    throw Error(ErrorClass::missing,
                fmt::format("{}: it is missing from {}", key, quote(repository_.location())), key);
  }
  return std::move(object.bytes);
}

Contribution RoundStore::fetch_contribution(const Round& head, const Arrays& theta, std::uint64_t rank,
                                            const std::optional<Digest>& hash) const {
  const std::uint64_t round = head.number + 1;
  const std::string key = contribution_key(round, rank);
  Bytes bundle = fetch_root(key);
  with_error_context(key, [&] {
    if (hash && sha256(bundle) != hash)
      fail(ErrorClass::corrupt, "it is not the object that its round names");
    const ContributionRoot root = decode_contribution(bundle, trust_);
    if (root.origin.run != head.origin.run || root.round != round || root.rank != rank) {
      fail(ErrorClass::malformed, "it is that of rank {} in round {} of the run {}", root.rank, root.round,
           root.origin.run.hex());
    }
    check_base(root, theta, head.result.theta);
    fetch_packs(repository_, rank_stem(round, rank) + "-", root.packs, bundle);
  });
  return adopt_bundle(key, std::move(bundle), trust_);
}

void RoundStore::prefetch(std::uint64_t first, std::uint64_t count) const {
  ThreadPool(repository_.parallelism()).for_each(count, [&](unsigned, std::uint64_t i) {
    try {
      const std::optional<Round> round = find_round(first + i);
      if (!round) return;
      // Larger rounds keep the link busy by themselves.
      std::uint64_t room = kMiB;
      for (const Member& member : round->members) {
        const Bytes root = fetch_root(contribution_key(round->number, member.rank));
        for (const EntryPack& pack : decode_contribution(root, trust_).packs) {
          if (root.size() + pack.size() > room) return;
          room -= root.size() + pack.size();
          repository_.fetch_sized(pack_key(rank_stem(round->number, member.rank) + "-", pack), pack.size());
        }
      }
    } catch (const Error& error) {
      if (!can_replace(Supplier::peer, error)) throw;
    }
  });
}

std::set<std::uint64_t> RoundStore::snapshot_rounds() const {
  std::set<std::uint64_t> rounds;
  for (const ListedObject& object : repository_.list(kSnapshotFolder)) {
    const auto round = round_in_key(kSnapshotFolder, object.key);
    if (round && object.key == snapshot_key(*round)) rounds.insert(*round);
  }
  return rounds;
}

Snapshot RoundStore::fetch_snapshot(std::uint64_t round) const {
  const std::string key = snapshot_key(round);
  return with_error_context(key, [&] {
    Snapshot snapshot = decode_snapshot(fetch_root(key), trust_);
    if (snapshot.round != round)
      fail(ErrorClass::malformed, "it says that it is of round {}", snapshot.round);
    return snapshot;
  });
}

std::uint64_t RoundStore::remove_below(std::uint64_t snapshot_round, std::uint64_t contribution_round) const {
  std::vector<std::string> doomed;
  std::uint64_t freed = 0;
  const auto find = [&](std::string_view folder, std::uint64_t kept) {
    for (const ListedObject& object : repository_.list(std::string(folder))) {
      if (round_in_key(folder, object.key).value_or(kept) >= kept) continue;
      doomed.push_back(object.key);
      freed += object.size;
    }
  };
  find(kSnapshotFolder, snapshot_round);
  find(kContributionFolder, contribution_round);
  ThreadPool(repository_.parallelism()).for_each(doomed.size(), [&](unsigned, std::uint64_t i) {
    repository_.remove(doomed[i]);
  });
  return freed;
}

}  // namespace pulsepack::loco
