#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "chain/chain_writer.h"
#include "chain/stored_chain.h"
#include "repair/listed_steps.h"
#include "repair/replica_repair.h"
#include "verify/fault_log.h"

namespace pulsepack {
namespace {

// `earlier` is some authentic chain of the run, if one is left.
ChainEdit start_epoch(const ListedSteps& listed, const std::optional<ChainView>& earlier,
                      const std::optional<SigningKey>& key, const Runtime& runtime) {
  ChainEdit edit{.identity = {.run = listed.run}, .signer = key, .appended = listed.records};
  Chain& chain = edit.chain;
  if (earlier) {
    edit.identity = earlier->identity();
    chain.epoch = earlier->chain().epoch;
    chain.generation = earlier->chain().generation;
    chain.pruned = earlier->chain().pruned;
    chain.retention = earlier->chain().retention;
  } else if (key) {
    edit.identity.keys.push_back({key->public_key()});
  }
  // The lost chain's epoch is not known, and the time is above that of any earlier recovery.
  chain.epoch = std::max<std::uint64_t>(chain.epoch + 1, std::max<std::int64_t>(unix_time(runtime), 0));
  chain.generation = std::max(chain.generation, listed.highest_generation + 1) + 1;
  chain.sweep_floor = chain.generation;
  for (const StepRecord& record : listed.records) {
    if (record.has_anchor()) chain.last_anchor_serial = record.serial;
  }
  return edit;
}

std::vector<std::string> caveats_of_recovery(bool has_earlier_chain, bool is_signed) {
  std::vector<std::string> caveats{
      "the objects were taken as they are: whoever could write to the store could have added or changed "
      "steps",
      "the newest steps may have been removed, and an upload that was never committed may now be a step",
      "which steps a rewind abandoned, and which files were pruned, was inferred"};
  if (has_earlier_chain) return caveats;
  caveats.emplace_back("the retention policy and the range of pruned steps are lost");
  if (is_signed)
    caveats.emplace_back("earlier keys are lost: readers must trust this key, and not one before it");
  return caveats;
}

}  // namespace

RecoveredChain recover_chain(Store& store, const RepairOptions& options, const Runtime& runtime) {
  const WriterOptions& writer = options.writer;
  const StoredChain stored = StoredChain::load(store, writer.trust);
  if (stored.view && is_readable([&] { stored.view->all_records(); })) {
    fail(ErrorClass::usage,
         "the chain at {} is intact, so there is nothing to recover; leave out --recover-chain",
         store.location());
  }
  const std::optional<ChainView> earlier = stored.view ? stored.view : newest_replica_chain(options);
  if (earlier) {
    check_signer(earlier->identity(), writer.key);
    check_write_features(*earlier);
  }
  check_preconditions_work(store, writer.single_writer);
  ListedSteps listed =
      list_steps(store, earlier ? std::optional(earlier->identity().run) : std::nullopt, runtime);

  ChainEdit edit = start_epoch(listed, earlier, writer.key, runtime);
  Transaction transaction(store, edit.chain.generation - 1, runtime);
  edit.chain.commits = {{transaction.id(), Digest{}}};
  rewrite_records(nullptr, edit, transaction);
  const Bytes object = seal_envelope(ObjectKind::chain, edit.identity, encode_chain(edit.chain), edit.signer);
  // Read back as a reader would: a chain that readers refuse must never be committed.
  const ChainView view(store, {.bytes = object}, writer.trust);
  transaction.set_may_be_referenced(true);
  if (!stored.replace_with(store, object))
    fail(ErrorClass::conflict, "someone else replaced the chain meanwhile; check it with `pulsepack verify`");
  return {view.chain().epoch,
          view.head().step,
          listed.records.size(),
          static_cast<std::uint64_t>(std::ranges::count_if(listed.records, &StepRecord::abandoned)),
          std::move(listed.left_out),
          caveats_of_recovery(earlier.has_value(), writer.key.has_value())};
}

}  // namespace pulsepack
