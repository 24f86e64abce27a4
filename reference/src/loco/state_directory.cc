#include "loco/state_directory.h"

#include "base/fail.h"
#include "base/text.h"
#include "format/limits.h"
#include "loco/packs.h"
#include "store/back_ends.h"

namespace pulsepack::loco {
namespace {

const std::string kStatePrefix = "trainer-";
const std::string kStateKey = kStatePrefix + "state.snapshot";

FileLock lock_directory(const fs::path& path) {
  make_directories(path);
  FileLock lock(File::open_for_update(path / ".trainer-lock"));
  if (!lock.try_lock(FileLock::Kind::exclusive)) {
    fail(ErrorClass::busy, "another trainer is using {}; give each its own directory", quote(path.string()));
  }
  return lock;
}

// Whether save() made this file, whole or as a temporary one. The directory may hold the user's files too.
bool is_state_file(const std::string& key) {
  const std::string_view name = std::string_view(key).substr(kStatePrefix.size());
  return key.starts_with(kStateKey) ||
         (Digest::from_hex(name.substr(0, 64)) && name.substr(64).starts_with(".pack"));
}

}  // namespace

StateDirectory::StateDirectory(const fs::path& path, ThreadPool& pool, const Runtime& runtime)
    : repository_(open_directory_store(path, runtime), runtime), lock_(lock_directory(path)), pool_(pool) {}

void StateDirectory::save(const SealedState& sealed, const Arrays& error,
                          const Contribution& contribution) const {
  lock_.check_held();
  Snapshot snapshot = sealed.save(repository_, kStatePrefix);
  snapshot.error = put_arrays(repository_, kStatePrefix, error, pool_);
  snapshot.contribution.assign(contribution.object.begin(), contribution.object.end());
  put_packs(repository_, kStatePrefix, contribution.root.packs, contribution.packs);
  repository_.put(kStateKey, encode_snapshot(snapshot, std::nullopt));

  std::set<std::string> stale;
  for (const ListedObject& object : repository_.list(kStatePrefix)) {
    if (is_state_file(object.key)) stale.insert(object.key);
  }
  stale.erase(kStateKey);
  for (const EntryPacks& packs :
       {snapshot.theta, snapshot.momentum, snapshot.error, contribution.root.packs}) {
    for (const EntryPack& pack : packs) stale.erase(pack_key(kStatePrefix, pack));
  }
  for (const std::string& key : stale) repository_.remove(key);
}

std::optional<Contribution> StateDirectory::load(SealedState& sealed, const Arrays& error,
                                                 std::uint32_t rank) const {
  const VersionedObject object = repository_.get(kStateKey, limits::kRootSize);
  if (object.state == VersionedObject::State::absent) return std::nullopt;
  const std::string name = fmt::format("the state in {}", quote(repository_.location()));
  return with_error_context(name, [&] {
    const Snapshot snapshot = decode_snapshot(object.bytes, {});
    Bytes bundle = snapshot.contribution;
    fetch_packs(repository_, kStatePrefix, decode_contribution(bundle, {}).packs, bundle);
    Contribution contribution = adopt_bundle(name, std::move(bundle), {});
    if (contribution.root.rank != rank) {
      fail(ErrorClass::usage, "it is that of rank {}, and this is rank {}", contribution.root.rank, rank);
    }
    if (contribution.root.round != snapshot.round + 1) fail(ErrorClass::malformed, "its rounds disagree");
    const FetchedArrays kept(repository_, kStatePrefix, snapshot.error, error, pool_);
    check_entries(contribution, error, pool_);
    sealed.load(snapshot, repository_, kStatePrefix);
    kept.commit();
    return contribution;
  });
}

}  // namespace pulsepack::loco
