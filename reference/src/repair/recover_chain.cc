#include <algorithm>
#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "chain/chain_writer.h"
#include "chain/mirror_settings.h"
#include "chain/spare_chain.h"
#include "chain/stored_chain.h"
#include "pipeline/step_contents.h"
#include "pulsepack/advice.h"
#include "repair/listed_objects.h"
#include "repair/mirror_repair.h"

namespace pulsepack {
namespace {

// Finds each tag's step by its manifest's hash. A step in a lost page is found by its position instead, if
// the recovered records fill that page's range of serials exactly.
void carry_tags(ListedSteps& listed, Chain& chain) {
  std::map<Digest, Serial> serials;
  for (const StepRecord& record : listed.records) serials[record.manifest.sha256] = record.serial;
  std::map<Serial, Serial> renumbered{{kNoBase, kNoBase}};
  for (const StepRecord& record : listed.earlier.value().found.records) {
    if (const auto now = serials.find(record.manifest.sha256); now != serials.end())
      renumbered[record.serial] = now->second;
  }
  for (const auto& [name, serial] : std::exchange(chain.tags, {})) {
    const auto next = renumbered.lower_bound(serial);
    if (serial != kNoBase && next != renumbered.end() &&
        (next->first == serial ||
         next->first - std::prev(next)->first == next->second - std::prev(next)->second)) {
      chain.tags[name] = next->second - (next->first - serial);
    } else {
      listed.doubts.push_back(fmt::format("the step with the tag {} was not found", name));
    }
  }
}

// `signed_chain` is one that the writer's key must continue, if there is any.
ChainEdit start_epoch(ListedSteps& listed, const std::optional<ChainView>& signed_chain,
                      const std::optional<SigningKey>& key, const Runtime& runtime) {
  ChainEdit edit{.identity = {.run = listed.run}, .signer = key, .appended = listed.records};
  if (key) edit.identity.keys.push_back({key->public_key()});
  if (signed_chain) edit.identity = signed_chain->identity();
  Chain& chain = edit.chain;
  if (listed.earlier) {
    const ChainView& earlier = listed.earlier->view;
    check_write_features(earlier);
    chain = earlier.chain();
    chain.records = {};
    carry_tags(listed, chain);
    if (earlier.identity().current_key() == edit.identity.current_key()) edit.identity = earlier.identity();
  }
  if (std::ranges::any_of(listed.records, &StepRecord::borrows)) chain.origin = listed.origin;
  if (!listed.doubts.empty()) chain.tags[std::string(kHoldTag)] = listed.records.back().serial;
  // The lost chain's epoch is not known, and the time is above that of any earlier recovery.
  chain.epoch = std::max<std::uint64_t>(chain.epoch + 1, std::max<std::int64_t>(unix_time(runtime), 0));
  chain.generation = std::max(chain.generation, listed.highest_generation + 1) + 1;
  chain.sweep_floor = chain.generation;
  chain.last_anchor_serial = kNoBase;
  for (const StepRecord& record : listed.records) {
    if (record.has_anchor()) chain.last_anchor_serial = record.serial;
  }
  return edit;
}

std::vector<std::string> caveats_of_recovery(const ListedSteps& listed, bool may_lack_keys) {
  std::vector<std::string> caveats{
      "the objects were taken as they are: whoever could write to the store could have added or changed "
      "steps",
      "the newest steps may have been removed, and an upload that was never committed may now be a step"};
  if (may_lack_keys)
    caveats.emplace_back("any earlier keys are lost: readers must trust this key, and not one before it");
  if (!listed.earlier && listed.doubts.empty()) {
    caveats.emplace_back(
        "there is no spare of the chain, as in a run that only appended steps; if one was lost, so are the "
        "tags and settings, and you must set them again before the next prune");
  }
  caveats.insert(caveats.end(), listed.doubts.begin(), listed.doubts.end());
  if (!listed.doubts.empty())
    caveats.push_back(
        fmt::format("so the tag {} keeps all these steps from being pruned; check them", kHoldTag));
  return caveats;
}

// Checks that `key` is the run's current key, and returns the chain that says so. `chain` is the store's own
// or a mirror's. A spare may add later keys to it but cannot contradict it, because any writer can store a
// spare.
std::optional<ChainView> check_recovery_key(const std::optional<ChainView>& chain, const ListedSteps& listed,
                                            const std::optional<SigningKey>& key) {
  std::optional<ChainView> spare = listed.earlier ? listed.earlier->signed_spare : std::nullopt;
  const std::optional<PublicKey> known = chain ? chain->identity().current_key() : std::nullopt;
  if (!spare || (chain && !(known && spare->identity().has_key(*known))) ||
      (known && known == spare->identity().current_key())) {
    if (chain) check_signer(chain->identity(), key);
    return chain;
  }
  try {
    check_signer(spare->identity(), key);
  } catch (const Error& error) {
    fail_because(error, {},
                 "{}; that is what its spare of the chain says (if that key is lost or is not yours, move "
                 "pages/*.spare out of the store and recover again)",
                 error.what());
  }
  return spare;
}

}  // namespace

RecoveredChain recover_chain(Store& store, const RepairOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  const WriterOptions& writer = options.writer;
  const StoredChain stored = StoredChain::load(repository, writer.trust);
  if (stored.view && is_readable([&] { stored.view->all_records(); })) {
    fail(ErrorClass::usage, {Advice::omit_recover_chain},
         "the chain at {} is intact, so there is nothing to recover", repository.location());
  }
  const std::optional<ChainView> mirror = MirrorRepair(repository, options, runtime).newest_chain();
  ListedSteps listed = list_steps(repository, stored.view, mirror, runtime);
  const std::optional<ChainView> signed_chain =
      check_recovery_key(stored.view ? stored.view : mirror, listed, writer.key);
  adopt_run_settings(repository, listed.earlier ? &listed.earlier->view.chain() : nullptr);
  check_preconditions_work(repository, writer.single_writer);

  ChainEdit edit = start_epoch(listed, signed_chain, writer.key, runtime);
  // An earlier chain that names the feature xxh3 has passed that on already (FEA-21).
  if (edit.chain.digest_scheme == DigestScheme::sha256)
    edit.chain.digest_scheme = fetch_manifest(repository, listed.run, listed.records.back()).digest_scheme;
  Attempt attempt(repository, edit.chain.generation - 1, runtime);
  edit.chain.commits = {{attempt.id(), Digest{}}};
  rewrite_records(nullptr, edit, attempt);
  const Bytes object = seal_envelope(ObjectKind::chain, edit.identity, encode_chain(edit.chain), edit.signer);
  // Read back as a reader would: a chain that readers refuse must never be committed.
  const ChainView view(repository, {.bytes = object}, writer.trust);
  attempt.set_may_be_referenced(true);
  if (!stored.replace_with(repository, object))
    fail(ErrorClass::conflict, {Advice::verify_and_repair}, "someone else replaced the chain meanwhile");
  const std::string spare = put_spare(repository, view);
  remove_older_spares(repository, spare,
                      repository.list_if_allowed({kPageFolder}).value_or(std::vector<ListedObject>()));
  const bool knows_keys =
      signed_chain || (listed.earlier && listed.earlier->view.identity() == view.identity());
  return {view.chain().epoch,
          view.head().step,
          listed.records.size(),
          static_cast<std::uint64_t>(std::ranges::count_if(listed.records, &StepRecord::abandoned)),
          std::move(listed.left_out),
          caveats_of_recovery(listed, writer.key && !knows_keys),
          listed.doubts.empty() ? Hints() : Hints{{Advice::delete_tag, std::string(kHoldTag)}}};
}

}  // namespace pulsepack
