#include "pulsepack/repair.h"

#include "pulsepack/rotate_key.h"
#include "pulsepack/tags.h"
#include "runs/sample_run.h"

namespace pulsepack::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::shared_ptr<HookedStore> mirror_of(SampleRun& run) {
  auto mirror = std::make_shared<HookedStore>();
  mirror->set_contents(run.store->contents());
  return mirror;
}

// Covers MIR-10, MIR-11.
TEST(Repair, AnyObjectFlippedOrRemovedIsNamedAndMendedFromAMirror) {
  SampleRun run(20, SigningKey::generate());
  run.publish_through(41);
  run.publish_varied();
  const auto mirror = mirror_of(run);
  const Tree intact = mirror->contents();
  std::set<ObjectKind> kinds;
  std::mt19937_64 random(1);
  for (const auto& [key, bytes] : intact) {
    kinds.insert(kind_of(bytes));
    for (const bool removed : {false, true}) {
      SCOPED_TRACE(key + (removed ? " removed" : " flipped"));
      if (removed) {
        run.store->remove(key);
      } else {
        run.store->flip_bit(key, random());
      }
      if (key == kChainKey) {
        EXPECT_TRUE(throws(removed ? ErrorClass::not_found : ErrorClass::corrupt, "chain",
                           [&] { deep_damage(*run.store); }));
      } else {
        EXPECT_THAT(bad_objects(deep_damage(*run.store)), ElementsAre(key));
      }
      const Repaired repaired = repair(*run.store, {.mirrors = {mirror}});
      EXPECT_TRUE(repaired.damage.empty());
      ASSERT_EQ(repaired.mended.size(), 1);
      EXPECT_EQ(repaired.mended[0].object, key);
      ASSERT_TRUE(run.store->contents() == intact);
    }
  }
  EXPECT_EQ(kinds.size(), 10) << "every kind but a delta file";

  for (const auto& [key, bytes] : intact) run.store->flip_bit(key, random());
  EXPECT_EQ(repair(*run.store, {.mirrors = {mirror}}).mended.size(), intact.size());
  EXPECT_TRUE(run.store->contents() == intact);
}

TEST(Repair, PiecesAPackTogetherFromTwoDamagedCopies) {
  SampleRun run(0, SigningKey::generate());
  run.publish(1);
  run.add_edge(kNoBase, 1, {{.chunk = 1}}, true);
  const auto mirror = mirror_of(run);
  const Tree intact = mirror->contents();
  const std::string pack = mirror->key_ending(".pack");
  run.store->flip_bit(pack, 200);
  mirror->flip_bit(pack, 201);
  const Repaired failed = repair(*run.store, {.mirrors = {mirror}});
  EXPECT_THAT(bad_objects(failed.damage), ElementsAre(pack));
  EXPECT_THAT(failed.mended, IsEmpty());
  mirror->set_contents(intact);
  mirror->flip_bit(pack, intact.at(pack).size() * 8 - 1);
  EXPECT_TRUE(repair(*run.store, {.mirrors = {mirror}}).damage.empty());
  EXPECT_TRUE(run.store->contents() == intact);
}

// Covers MIR-12, MIR-13.
TEST(Repair, AStaleOrForeignMirrorNeverRollsAChainBackUnasked) {
  SampleRun run;
  run.publish_through(2);
  const auto stale = mirror_of(run);
  run.publish(3);
  const Tree intact = run.store->contents();
  run.store->remove(run.store->key_ending("step2.pack"));
  EXPECT_TRUE(repair(*run.store, {.mirrors = {stale}}).damage.empty());
  EXPECT_TRUE(run.store->contents() == intact);

  SampleRun other;
  other.publish_through(4);
  run.store->flip_bit(kChainKey, 500);
  EXPECT_ERROR(corrupt, "[recover_chain]", repair(*run.store));
  EXPECT_ERROR(rollback, "holds the run", repair(*run.store, {.mirrors = {other.store}}));
  EXPECT_ERROR(rollback, "step3.delta", repair(*run.store, {.mirrors = {stale}}));
  EXPECT_ERROR(untrusted, "not signed",
               repair(*run.store, {{.trust = SigningKey::generate().public_key()}, {stale}}));
  repair(*run.store, {.mirrors = {stale}, .accept_older_chain = true});
  EXPECT_EQ(ChainView::load(Repository(*run.store), std::nullopt).head().step, Step{2});
}

TEST(Repair, ATagIsALaterCommitToo) {
  SampleRun run;
  run.publish_through(2);
  const auto stale = mirror_of(run);
  set_tag(*run.store, "best", {Step{1}});
  run.store->remove(kChainKey);
  EXPECT_ERROR(rollback, ".spare", repair(*run.store, {.mirrors = {stale}}));
  repair(*run.store, {.mirrors = {stale}, .accept_older_chain = true});
  run.store->remove(kChainKey);
  recover_chain(*run.store, {});
  EXPECT_THAT(list_tags(*run.store), IsEmpty());
}

TEST(Repair, PutsBackIdenticalBytesFromCheckpointsWithoutTheKey) {
  SampleRun run(2, SigningKey::generate());
  run.publish_through(4);
  run.add_edge(1, 4);
  run.store->remove(run.store->key_ending(".spare"));
  const Tree intact = run.store->contents();
  RepairOptions options;
  for (const Serial serial : {1, 2, 3, 4}) options.checkpoints.push_back(run.checkpoint(serial));
  for (const auto& [key, bytes] : intact) {
    if (key != kChainKey && !key.ends_with(".manifest")) run.store->remove(key);
  }
  const Repaired repaired = repair(*run.store, options);
  EXPECT_TRUE(run.store->contents() == intact);
  EXPECT_EQ(repaired.mended.size(), intact.size() - 5);
  for (const MendedObject& mended : repaired.mended) EXPECT_EQ(mended.remedy, Remedy::recoded);
}

TEST(Repair, PutsBackIdenticalBytesFromAnotherPath) {
  SampleRun run(2, SigningKey::generate());
  run.publish_through(3);
  const Tree intact = run.store->contents();
  for (const auto& [key, bytes] : intact) {
    if (key.find("step3") == std::string::npos || key.starts_with("manifests")) continue;
    run.store->flip_bit(key, 300);
    EXPECT_EQ(repair(*run.store).mended.size(), 1) << key;
    EXPECT_TRUE(run.store->contents() == intact) << key;
  }
}

// Covers MIR-14.
TEST(Repair, CommitsANewEdgeOnlyWithTheKey) {
  SampleRun run(0, SigningKey::generate());
  run.options.encoding.encoding = Encoding::dense;
  run.publish_through(3);
  const std::string pack = run.store->key_ending("step2.pack");
  run.store->remove(pack);
  std::string notices;
  const Repaired keyless =
      repair(*run.store, {.checkpoints = {run.checkpoint(2)}},
             {.on_notice = [&](const Notice& notice) { notices += with_advice(notice); }});
  EXPECT_THAT(lost_numbers(keyless.damage), ElementsAre(2, 3));
  EXPECT_THAT(notices, testing::HasSubstr("needs the store's key [give_key] [give_encoding]"));
  EXPECT_ERROR(untrusted, "another", repair(*run.store, {{SigningKey::generate()}, {}, {run.checkpoint(2)}}));

  const Repaired repaired = repair(*run.store, {run.options.writer, {}, {run.checkpoint(2)}});
  EXPECT_THAT(repaired.new_edges, ElementsAre(Step{2}));
  ASSERT_EQ(repaired.mended.size(), 1);
  EXPECT_EQ(repaired.mended[0].remedy, Remedy::commit);
  EXPECT_TRUE(deep_damage(*run.store).empty());
}

TEST(Repair, ReplacesAWrongEdgeAndSavesTheStepsFromACheckpointOn) {
  SampleRun run;
  run.publish_through(6);
  run.add_edge(1, 2, {.bytes_from = 3});
  const std::string pack = run.store->key_ending("step3.pack");
  run.store->remove(pack);
  const Repaired repaired = repair(*run.store, {.checkpoints = {run.checkpoint(6), run.checkpoint(5)}});
  EXPECT_THAT(repaired.new_edges, ElementsAre(Step{2}, Step{5}));
  for (const Damage& damage : {repaired.damage, deep_damage(*run.store)}) {
    EXPECT_THAT(bad_objects(damage), ElementsAre(pack));
    EXPECT_THAT(lost_numbers(damage), ElementsAre(3, 4));
  }
}

// Covers MIR-15, MIR-16, MIR-17.
TEST(RecoverChain, FindsTheSameRecordsAndStartsANewEpoch) {
  SampleRun run(20, SigningKey::generate());
  run.publish_through(41);
  run.publish_varied();
  const RepairOptions options{run.options.writer};
  EXPECT_ERROR(usage, "intact", recover_chain(*run.store, options));
  const Tree intact = run.store->contents();
  const ChainView before = ChainView::load(Repository(*run.store), std::nullopt);
  const auto sorted_records = [](const ChainView& view) {
    std::vector<StepRecord> records = view.all_records();
    for (StepRecord& record : records) std::ranges::sort(record.edges, {}, &EdgeRecord::base);
    return records;
  };
  const std::vector<StepRecord> records = sorted_records(before);
  for (const std::string& key : {kChainKey, run.store->key_ending(".page")}) {
    run.store->set_contents(intact);
    run.store->remove(key);
    const RecoveredChain recovered = recover_chain(*run.store, options);
    EXPECT_THAT(recovered.left_out, IsEmpty());
    EXPECT_EQ(recovered.abandoned_steps, 2);
    const ChainView after = ChainView::load(Repository(*run.store), options.writer.key->public_key());
    EXPECT_TRUE(sorted_records(after) == records);
    EXPECT_EQ(compare_chains(remember(before), after), Succession::newer);
    EXPECT_GT(after.chain().sweep_floor, before.chain().generation - 1);
    EXPECT_TRUE(deep_damage(*run.store).empty());
  }
  run.publish_through(49);
  EXPECT_TRUE(deep_damage(*run.store).empty());
}

TEST(RecoverChain, SaysWhatItLeavesOutAndTakesEarlierKeysFromAMirror) {
  const SigningKey first_key = SigningKey::generate();
  const SigningKey second_key = SigningKey::generate();
  SampleRun run(3, first_key);
  run.publish(1);
  rotate_key(*run.store, run.options.writer, second_key);
  run.options.writer.key = second_key;
  const auto stale = mirror_of(run);
  run.publish_through(5);
  run.store->remove(kChainKey);
  run.store->remove(run.store->key_ending("step2.delta"));
  EXPECT_ERROR(untrusted, "rotated out", recover_chain(*run.store, {{first_key}, {stale}}));
  const RecoveredChain recovered = recover_chain(*run.store, {{second_key}, {stale}});
  EXPECT_EQ(recovered.steps, 3);
  EXPECT_EQ(recovered.head, Step{5});
  EXPECT_THAT(recovered.left_out,
              testing::Contains(testing::HasSubstr("step3.manifest: no anchor or delta")));
  EXPECT_TRUE(verify(*run.store, {first_key.public_key(), true}).damage.empty());
}

}  // namespace
}  // namespace pulsepack::test
