#include "repair/mirror_repair.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "chain/chain_writer.h"
#include "chain/mirror_settings.h"
#include "chain/spare_chain.h"
#include "chain/stored_chain.h"
#include "format/limits.h"
#include "format/origin.h"
#include "pulsepack/advice.h"
#include "repair/listed_objects.h"
#include "verify/fault_log.h"

namespace pulsepack {
namespace {

// A chain ends in the hash of its body, so an intact body or an intact hash identifies it.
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
    FaultLog().passes(key,
                      [&] { other = decode_manifest(repository.get(key, limits::kRootSize).bytes).run; });
    if (other == mirror.identity().run) return;
  }
  if (!other) return;
  fail(ErrorClass::rollback, "{} holds the run {}, and {} the run {}; check the two locations",
       repository.location(), other->hex(), mirror.repository().location(), mirror.identity().run.hex());
}

void check_chain_fits_listing(const Repository& repository, const ChainView& mirror, bool accept_older,
                              const Runtime& runtime) {
  const std::vector<ListedImmutable> objects = list_immutable_objects(repository, runtime);
  std::vector<std::string> manifests;
  std::string later;
  for (const ListedImmutable& object : objects) {
    if (object.root_kind == ObjectKind::manifest) manifests.push_back(object.key);
    // A writer stores these just before or after a commit, so each implies the next generation.
    const bool marks_commit = (object.root_kind && object.root_kind != ObjectKind::manifest) ||
                              is_draft_key(object.key) || is_spare_key(object.key);
    // A recovery stores no root. One from just before the mirror's recovery is of a commit that it missed.
    const bool is_unseen =
        object.root_kind && generation_of_recovery(mirror.chain()) == object.generation + 1;
    if (is_unseen || object.generation + (marks_commit ? 1 : 0) > mirror.chain().generation)
      later = std::max(later, object.key);
  }
  if (objects.empty())
    fail(ErrorClass::not_found, {Advice::copy_store}, "there is no store at {} to repair",
         repository.location());
  check_same_run(repository, manifests, mirror);
  if (later.empty() || accept_older) return;
  fail(ErrorClass::rollback, {Advice::recover_chain, Advice::accept_older_chain},
       "the chain at {} ends at step {}, and {} was written after it", mirror.repository().location(),
       number_of(mirror.head().step), later);
}

void note_lost_pins(const Repository& repository, const std::string& spare, const ChainView& view,
                    std::set<std::string>& pins) {
  is_readable([&] {
    const ChainView later(repository, repository.get(spare, limits::kChainSize), std::nullopt);
    for (const auto& [name, serial] : later.chain().tags) {
      if (is_pin_name(name) && !view.chain().tags.contains(name)) pins.insert(name);
    }
  });
}

// Later spares record commits that were given up, which a recovery would otherwise bring back. Returns the
// pins that only they had.
std::set<std::string> replace_later_spares(const Repository& repository, const ChainView& view) {
  std::set<std::string> pins;
  const auto pages = repository.list_if_allowed({kPageFolder});
  bool is_put = false;
  for (const ListedObject& object : pages.value_or(std::vector<ListedObject>())) {
    const bool is_copy = is_spare_key(object.key) || is_draft_key(object.key);
    if (!is_copy || generation_of_spare(object.key) <= view.chain().generation) continue;
    if (!std::exchange(is_put, true)) put_spare(repository, view);
    note_lost_pins(repository, object.key, view, pins);
    repository.remove(object.key);
  }
  return pins;
}

}  // namespace

MirrorRepair::MirrorRepair(const Repository& repository, const RepairOptions& options, const Runtime& runtime)
    : repository_(repository), options_(options), runtime_(runtime) {
  for (const std::shared_ptr<Store>& mirror : options.mirrors) mirrors_.emplace_back(mirror, runtime);
}

std::optional<Bytes> MirrorRepair::find(const NamedObject& object) const {
  std::optional<PackIndex> index;
  if (object.pack) index = repository_.fetch_pack_index(*object.pack, object.edge_key);
  Bytes bytes;
  for (const Repository& mirror : mirrors_) {
    if (is_readable(
            [&] { bytes = index ? mirror.fetch_pack(*object.pack, *index) : fetch_checked(mirror, object); }))
      return bytes;
  }
  if (!index || mirrors_.empty()) return std::nullopt;
  SalvagedPack salvaged;
  salvage_chunks(repository_, *object.pack, *index, salvaged);
  for (const Repository& mirror : mirrors_) salvage_chunks(mirror, *object.pack, *index, salvaged);
  if (!std::ranges::all_of(salvaged.good_chunks, std::identity())) return std::nullopt;
  return std::move(salvaged.bytes);
}

std::optional<ChainView> MirrorRepair::newest_chain() const {
  const auto age = [](const ChainView& view) {
    return std::pair(view.chain().epoch, view.chain().generation);
  };
  std::optional<ChainView> newest;
  for (const Repository& mirror : mirrors_) {
    std::optional<ChainView> view = StoredChain::load(mirror, options_.writer.trust).view;
    if (view && (!newest || age(*view) > age(*newest))) newest = std::move(view);
  }
  return newest;
}

bool MirrorRepair::put_back_chain() const {
  const StoredChain stored = StoredChain::load(repository_, options_.writer.trust);
  if (stored.view) {
    adopt_run_settings(repository_, &stored.view->chain());
    return false;
  }
  const std::optional<ChainView> mirror = newest_chain();
  if (!mirror) {
    with_error_context(kChainKey, [&] {
      fail(stored.is_absent() ? ErrorClass::not_found : ErrorClass::corrupt,
           {Advice::repair_from_mirror, Advice::recover_chain},
           "it is {} {}, and no mirror has an intact one", stored.is_absent() ? "missing from" : "damaged at",
           repository_.location());
    });
  }
  const bool is_identical = is_damaged_copy_of(stored.object.bytes, mirror->object().bytes);
  if (!is_identical) check_chain_fits_listing(repository_, *mirror, options_.accept_older_chain, runtime_);
  adopt_run_settings(repository_, &mirror->chain());
  check_preconditions_work(repository_, options_.writer.single_writer);
  if (!stored.replace_with(repository_, mirror->object().bytes))
    fail(ErrorClass::conflict, "someone else replaced the chain meanwhile; try again");
  if (!is_identical) {
    for (const std::string& pin : replace_later_spares(repository_, *mirror)) {
      notify(runtime_, NoticeKind::changed,
             fmt::format("{} no longer keeps a step for its fork, so the next prune can break that", pin),
             {Advice::detach, {Advice::pin_again, pin}});
    }
    notify(runtime_, NoticeKind::changed,
           fmt::format("the chain is now the mirror's, at generation {}; any commit after that is undone",
                       mirror->chain().generation));
  }
  return true;
}

}  // namespace pulsepack
