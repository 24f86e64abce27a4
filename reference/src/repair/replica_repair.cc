#include "repair/replica_repair.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "chain/chain_writer.h"
#include "chain/lost_chain.h"
#include "chain/mirror_settings.h"
#include "chain/spare_chain.h"
#include "chain/stored_chain.h"
#include "format/limits.h"
#include "repair/listed_objects.h"
#include "repository/repository.h"
#include "verify/fault_log.h"

namespace pulsepack {
namespace {

// A chain ends in its own hash, so either half identifies it.
bool is_damaged_copy_of(ByteView damaged, ByteView chain) {
  const std::size_t body_size = chain.size() - sizeof(Digest);
  return damaged.size() >= body_size &&
         (std::ranges::equal(damaged.first(body_size), chain.first(body_size)) ||
          std::ranges::equal(damaged.last(sizeof(Digest)), chain.last(sizeof(Digest))));
}

void check_same_run(const Repository& repository, const std::vector<std::string>& manifests,
                    const ChainView& mirror) {
  std::optional<RunId> other;
  for (const std::string& key : manifests) {
    FaultLog(nullptr).passes(
        key, [&] { other = decode_manifest(repository.get(key, limits::kRootSize).bytes).run; });
    if (other == mirror.identity().run) return;
  }
  if (!other) return;
  fail(ErrorClass::rollback, "{} holds the run {}, and {} the run {}; check the two locations",
       repository.location(), other->hex(), mirror.repository().location(), mirror.identity().run.hex());
}

void check_chain_fits_listing(const Repository& repository, const ChainView& mirror, bool accept_older,
                              const Runtime& runtime) {
  const std::uint64_t replica_generation = mirror.chain().generation;
  const std::vector<ListedImmutable> objects = list_immutable_objects(repository, runtime);
  std::vector<std::string> manifests;
  std::string later;
  for (const ListedImmutable& object : objects) {
    if (object.root_kind == ObjectKind::manifest) manifests.push_back(object.key);
    // These are what a writer stores just before it commits, or after.
    const bool marks_commit = (object.root_kind && object.root_kind != ObjectKind::manifest) ||
                              is_draft_key(object.key) || is_spare_key(object.key);
    // A recovery takes up a generation, and stores no root in it.
    const bool is_unseen =
        object.root_kind && generation_of_recovery(mirror.chain()) == object.generation + 1;
    if (is_unseen || object.generation + (marks_commit ? 1 : 0) > replica_generation)
      later = std::max(later, object.key);
  }
  if (objects.empty()) {
    fail(ErrorClass::not_found, "there is no store at {} to repair; `pulsepack copy` makes a new one",
         repository.location());
  }
  check_same_run(repository, manifests, mirror);
  if (later.empty() || accept_older) return;
  fail(ErrorClass::rollback,
       "the chain at {} ends at step {}, and {} was written after it; pass --recover-chain to keep the later "
       "commits, or --accept-older-chain to give them up",
       mirror.repository().location(), number_of(mirror.head().step), later);
}

// They tell of commits that were given up, and would bring those back in a recovery.
void replace_later_spares(const Repository& repository, const ChainView& view) {
  const auto pages = repository.list_if_allowed({kPageFolder});
  bool is_put = false;
  for (const ListedObject& object : pages.value_or(std::vector<ListedObject>())) {
    const bool is_copy = is_spare_key(object.key) || is_draft_key(object.key);
    if (!is_copy || generation_of_spare(object.key) <= view.chain().generation) continue;
    if (!std::exchange(is_put, true)) put_spare(repository, view);
    repository.remove(object.key);
  }
}

}  // namespace

std::optional<Bytes> find_in_replicas(const Repository& repository, const RepairOptions& options,
                                      const NamedObject& object) {
  std::optional<PackIndex> index;
  if (object.pack) index = repository.fetch_pack_index(*object.pack, object.edge_key);
  Bytes bytes;
  for (const auto& mirror : options.mirrors) {
    if (is_readable([&] {
          bytes = index ? Repository(mirror).fetch_pack(*object.pack, *index)
                        : fetch_checked(Repository(mirror), object);
        }))
      return bytes;
  }
  if (!index || options.mirrors.empty()) return std::nullopt;
  SalvagedPack salvaged;
  salvage_chunks(repository, *object.pack, *index, salvaged);
  for (const auto& mirror : options.mirrors)
    salvage_chunks(Repository(mirror), *object.pack, *index, salvaged);
  if (!std::ranges::all_of(salvaged.good_chunks, std::identity())) return std::nullopt;
  return std::move(salvaged.bytes);
}

std::optional<ChainView> newest_replica_chain(const RepairOptions& options) {
  const auto age = [](const ChainView& view) {
    return std::pair(view.chain().epoch, view.chain().generation);
  };
  std::optional<ChainView> newest;
  for (const auto& mirror : options.mirrors) {
    std::optional<ChainView> view = StoredChain::load(Repository(mirror), options.writer.trust).view;
    if (view && (!newest || age(*view) > age(*newest))) newest = std::move(view);
  }
  return newest;
}

bool put_back_chain(const Repository& repository, const RepairOptions& options, const Runtime& runtime) {
  const StoredChain stored = StoredChain::load(repository, options.writer.trust);
  if (stored.view) {
    adopt_run_settings(repository, &stored.view->chain());
    return false;
  }
  const std::optional<ChainView> mirror = newest_replica_chain(options);
  if (!mirror) {
    throw Error(
        stored.is_absent() ? ErrorClass::not_found : ErrorClass::corrupt,
        fmt::format("chain: it is {} {}, and no mirror has an intact one; name a mirror with --from, or "
                    "build a new chain with --recover-chain",
                    stored.is_absent() ? "missing from" : "damaged at", repository.location()),
        kChainKey);
  }
  const bool is_identical = is_damaged_copy_of(stored.object.bytes, mirror->object().bytes);
  if (!is_identical) check_chain_fits_listing(repository, *mirror, options.accept_older_chain, runtime);
  adopt_run_settings(repository, &mirror->chain());
  check_preconditions_work(repository, options.writer.single_writer);
  if (!stored.replace_with(repository, mirror->object().bytes))
    fail(ErrorClass::conflict, "someone else replaced the chain meanwhile; run the command again");
  if (!is_identical) {
    replace_later_spares(repository, *mirror);
    notify(runtime,
           fmt::format("the chain is now the mirror's, at generation {}; any commit after that is undone",
                       mirror->chain().generation));
  }
  return true;
}

}  // namespace pulsepack
