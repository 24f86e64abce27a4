#include "pulsepack/copy.h"

#include "pulsepack/history.h"
#include "pulsepack/prune.h"
#include "pulsepack/repair.h"
#include "pulsepack/restore.h"
#include "pulsepack/rotate_key.h"
#include "pulsepack/step_reader.h"
#include "runs/sample_run.h"

namespace pulsepack::test {
namespace {

void forbid(HookedStore& store, std::string_view forbidden) {
  store.before = [forbidden](std::string_view request, const std::string& key) {
    if (request == forbidden) throw Error(ErrorClass::denied, "forbidden", key);
  };
}

// Covers MIR-3.
TEST(Copy, GivesTheSameBytesAndThenReadsOnlyWhatIsNew) {
  SampleRun run(20, SigningKey::generate());
  run.publish_through(41);
  run.publish_varied();
  HookedStore mirror;
  std::string last_written;
  mirror.before_in_turn([&](std::string_view operation, const std::string& key) {
    if (operation == "put" || operation == "swap") last_written = key;
  });
  EXPECT_EQ(copy_store(*run.store, mirror).objects, run.store->contents().size());
  EXPECT_TRUE(mirror.contents() == run.store->contents());
  EXPECT_EQ(last_written, kChainKey);

  run.publish(49);
  Keys read;
  run.store->before_in_turn([&](std::string_view request, const std::string& key) {
    if (request == "get") read.insert(key);
  });
  EXPECT_EQ(copy_store(*run.store, mirror).objects, 4);
  EXPECT_EQ(read.size(), 4);
  EXPECT_TRUE(mirror.contents() == run.store->contents());
  read.clear();
  EXPECT_TRUE(copy_store(*run.store, mirror).was_current);
  EXPECT_EQ(read, Keys{kChainKey});
}

// Covers MIR-4.
TEST(Copy, NeverStoresOrKeepsABadByte) {
  SampleRun run;
  run.publish_varied();
  const Tree intact = run.store->contents();
  for (const auto& [key, bytes] : intact) {
    HookedStore mirror;
    run.store->flip_bit(key, bytes.size() * 4);
    EXPECT_ERROR(corrupt, key, copy_store(*run.store, mirror));
    EXPECT_FALSE(mirror.find(key) || mirror.find(kChainKey)) << key;
    if (key != kChainKey) mirror.put(key, run.store->find(key)->bytes);
    run.store->set_contents(intact);
    copy_store(*run.store, mirror);
    EXPECT_TRUE(mirror.contents() == intact) << key;
  }
}

// Covers MIR-5, MIR-8.
TEST(Copy, RefusesASourceThatItCannotCopyWhole) {
  SampleRun run;
  run.publish(1);
  HookedStore mirror;
  run.store->remove(run.store->key_ending(".pack"));
  EXPECT_ERROR(missing, ".pack", copy_store(*run.store, mirror));
  run.edit_chain([](const ChainView*, ChainEdit& edit) { edit.chain.write_features = {"future"}; });
  EXPECT_ERROR(unsupported, "future", copy_store(*run.store, mirror));
  EXPECT_FALSE(mirror.find(kChainKey));
}

// Covers MIR-6.
TEST(Copy, OnlyFastForwards) {
  SampleRun run;
  run.publish_through(2);
  const Tree early = run.store->contents();
  run.publish(3);
  HookedStore mirror;
  copy_store(*run.store, mirror);
  const Tree copied = mirror.contents();
  run.store->set_contents(early);
  EXPECT_ERROR(rollback, "never goes back", copy_store(*run.store, mirror));
  run.publish(3);
  run.publish(4);
  EXPECT_ERROR(rollback, "each has commits", copy_store(*run.store, mirror));
  SampleRun other;
  other.publish(1);
  EXPECT_ERROR(rollback, "another run", copy_store(*other.store, mirror));
  EXPECT_TRUE(mirror.contents() == copied);
}

// Covers MIR-7, MIR-8.
TEST(Copy, SurvivesAFailureOrAChangingSourceAtAnyMoment) {
  SampleRun run;
  run.publish_through(2);
  const Tree first = run.store->contents();
  run.publish_through(4);
  run.add_edge(kNoBase, 2, {}, true);
  const Tree second = run.store->contents();
  run.publish(5);
  run.add_edge(kNoBase, 3, {}, true);
  run.add_edge(kNoBase, 2, {}, true);
  const Tree third = run.store->contents();
  HookedStore mirror;
  for (const bool fails : {true, false}) {
    bool happened = true;
    for (int moment = 0; happened; ++moment) {
      run.store->set_contents(second);
      mirror.set_contents(first);
      happened = false;
      std::atomic<int> calls = 0;
      const HookedStore::Hook at_the_moment = [&](std::string_view, const std::string&) {
        if (calls++ != moment) return;
        happened = true;
        if (fails) throw Error(ErrorClass::cancelled, "killed");
        run.store->set_contents(third);
      };
      mirror.before_in_turn(at_the_moment);
      run.store->before_in_turn(at_the_moment);
      try {
        copy_store(*run.store, mirror, {.delete_dropped = true});
      } catch (const Error& error) {
        EXPECT_EQ(error.error_class(), ErrorClass::cancelled) << error.what();
      }
      mirror.before = run.store->before = nullptr;
      EXPECT_TRUE(deep_damage(mirror).empty()) << moment;
      copy_store(*run.store, mirror, {.delete_dropped = true});
      EXPECT_TRUE(mirror.contents() == run.store->contents()) << moment;
    }
  }
}

// Covers MIR-9.
TEST(Copy, DeletesOnlyWhenAskedAndOnlyWhatNoLaterChainCanName) {
  SampleRun run;
  run.publish_through(2);
  HookedStore mirror;
  copy_store(*run.store, mirror);
  const std::string dropped = mirror.key_ending("step2.delta");
  run.add_edge(kNoBase, 2, {}, true);
  const std::string on_its_way = "anchors/00000001-ab-0.step1.pack";
  for (Store* store : std::initializer_list<Store*>{run.store.get(), &mirror})
    store->put(on_its_way, bytes_of("x"));
  mirror.put("notes.txt", bytes_of("mine"));
  copy_store(*run.store, mirror);
  EXPECT_TRUE(mirror.find(dropped));
  EXPECT_EQ(copy_store(*run.store, mirror, {.delete_dropped = true}).deleted_objects, 2);
  EXPECT_FALSE(mirror.find(dropped));
  EXPECT_TRUE(mirror.find(on_its_way) && mirror.find("notes.txt"));
}

TEST(Copy, PutsBackWhateverTheMirrorHasLostOrCutShort) {
  SampleRun run(20);
  run.publish_through(41);
  run.publish_varied();
  const Tree intact = run.store->contents();
  HookedStore mirror;
  std::set<ObjectKind> kinds;
  for (const auto& [key, bytes] : intact) {
    if (key == kChainKey || !kinds.insert(kind_of(bytes)).second) continue;
    for (const bool can_list : {true, false}) {
      mirror.set_contents(intact);
      mirror.before = nullptr;
      if (can_list) {
        mirror.remove(key);
      } else {
        mirror.put(key, ByteView(bytes).first(bytes.size() - 1));
        forbid(mirror, "list");
      }
      const Copied copied = copy_store(*run.store, mirror);
      EXPECT_FALSE(copied.was_current) << key;
      EXPECT_EQ(copied.mended_objects, 1) << key;
      EXPECT_TRUE(mirror.contents() == intact) << key;
    }
  }
  EXPECT_EQ(kinds.size(), 9);
}

TEST(Copy, RefusesAPlaceThatHasLostItsChainUnlessItHoldsNothingElse) {
  SampleRun run;
  run.publish_through(2);
  HookedStore older;
  older.set_contents(run.store->contents());
  SampleRun other;
  other.publish(1);
  run.publish(3);
  const Tree intact = run.store->contents();
  run.store->remove(kChainKey);
  EXPECT_ERROR(missing, "[recover_chain]", copy_store(older, *run.store));
  EXPECT_ERROR(missing, "[recover_chain]", copy_store(*other.store, *run.store));
  EXPECT_EQ(run.store->keys().size(), intact.size() - 1);

  run.store->set_contents(intact);
  older.remove(kChainKey);
  copy_store(*run.store, older);
  EXPECT_TRUE(older.contents() == intact);
}

TEST(Copy, AFirstCopyThatWasStoppedRunsAgainAfterTheSourceWasPruned) {
  SampleRun run;
  run.publish_through(3);
  HookedStore mirror;
  mirror.refuse("swap", kChainKey);
  EXPECT_ERROR(unavailable, "", copy_store(*run.store, mirror));
  mirror.before = nullptr;
  prune(*run.store, {.retention = Retention{1}});
  copy_store(*run.store, mirror, {.delete_dropped = true});
  EXPECT_TRUE(mirror.contents() == run.store->contents());
}

// A signed run of six steps, whose mirror has seen each whole. The source keeps the last two, and the
// optimizer of the last.
class KeepingMirror : public testing::Test {
 protected:
  KeepingMirror() {
    for (std::uint64_t step = 1; step <= 6; ++step) {
      run.publish(step);
      copy_store(*run.store, *mirror);
      prune(*run.store,
            {.writer = run.options.writer, .retention = Retention{2, 0, 0, {{"optimizer.pt", 1}}}});
    }
    copy_store(*run.store, *mirror);
  }

  Tree restored(std::uint64_t step, const PublicKey& trust) {
    const TempDir folder;
    restore(*mirror, folder / "out", {.step = {Step{step}}, .trust = trust});
    return read_tree(folder / "out");
  }

  void expect_all_whole() {
    for (std::uint64_t step = 1; step <= 6; ++step)
      EXPECT_EQ(restored(step, key.public_key()), read_tree(run.checkpoint(step))) << step;
  }

  SigningKey key = SigningKey::generate();
  SampleRun run{0, key};
  std::shared_ptr<HookedStore> mirror = std::make_shared<HookedStore>();
};

TEST_F(KeepingMirror, GivesEveryStepWithAllItsFilesEvenWithoutAListing) {
  expect_all_whole();
  forbid(*mirror, "list");
  expect_all_whole();
  EXPECT_EQ(StepReader(mirror, {Step{2}}).read_file("optimizer.pt"),
            read_tree(run.checkpoint(2)).at("optimizer.pt"));
  std::vector<std::tuple<Step, bool, std::uint64_t>> listed;
  for (const KeptStep& step : read_history(*mirror).steps)
    listed.emplace_back(step.step, step.only_in_mirror, step.pruned_files);
  ASSERT_EQ(listed.size(), 6);
  for (std::uint64_t step = 1; step <= 6; ++step)
    EXPECT_EQ(listed[step - 1], std::tuple(Step{step}, step < 5, 0U));
}

TEST_F(KeepingMirror, LosesThemOnlyToACopyThatDeletes) {
  const Tree before = mirror->contents();
  prune(*mirror, {.writer = run.options.writer, .retention = Retention{1}, .sweep = Sweep::all_orphans});
  expect_all_whole();
  mirror->set_contents(before);
  EXPECT_THAT(copy_store(*run.store, *mirror, {.delete_dropped = true}).deleted_steps,
              testing::ElementsAre(Step{1}, Step{2}, Step{3}, Step{4}));
  EXPECT_TRUE(mirror->contents() == run.store->contents());
  EXPECT_ERROR(pruned, "step 1", restored(1, key.public_key()));
}

TEST_F(KeepingMirror, IsVerifiedAndRepairedAsAWhole) {
  EXPECT_EQ(verify(*mirror, {.deep = true}).steps, 6);
  const auto twin = std::make_shared<HookedStore>();
  twin->set_contents(mirror->contents());
  const std::string anchor = mirror->keys("step1.anchor").front();
  mirror->remove(anchor);
  const Damage damage = verify(*mirror).damage;
  EXPECT_THAT(bad_objects(damage), testing::ElementsAre(anchor));
  EXPECT_THAT(lost_numbers(damage), testing::Contains(1));
  EXPECT_TRUE(repair(*mirror, {.mirrors = {twin}}).damage.empty());
  expect_all_whole();

  const std::string kept = mirror->keys(".kept").front();
  mirror->flip_bit(kept, 900);
  EXPECT_THAT(bad_objects(verify(*mirror).damage), testing::ElementsAre(kept));
  EXPECT_ERROR(corrupt, kept, prune(*mirror, {.writer = run.options.writer, .sweep = Sweep::all_orphans}));
}

// Covers MIR-18.
TEST_F(KeepingMirror, TakesAnEarlierChainOnlyIfTheTrustedKeyVouchesForIt) {
  const SigningKey next = SigningKey::generate();
  rotate_key(*run.store, run.options.writer, next);
  copy_store(*run.store, *mirror);
  EXPECT_EQ(restored(1, next.public_key()), read_tree(run.checkpoint(1)));

  // Whoever has the retired key signs other chains.
  for (const std::string& kept : mirror->keys(".kept")) {
    const ChainView view(Repository(*mirror), mirror->find(kept).value(), std::nullopt);
    Chain forged = view.chain();
    forged.last_anchor_serial = 0;
    mirror->put(kept, seal_envelope(ObjectKind::chain, view.identity(), encode_chain(forged), key));
  }
  EXPECT_ERROR(untrusted, ".kept", restored(1, next.public_key()));
}

TEST(Copy, ALostRaceNeverTakesTheMirrorBack) {
  SampleRun run;
  run.publish(1);
  HookedStore mirror;
  mirror.before_in_turn([&](std::string_view operation, const std::string&) {
    if (operation != "swap") return;
    run.publish(2);
    mirror.set_contents(run.store->contents());
  });
  EXPECT_EQ(copy_store(*run.store, mirror).head, Step{2});
  EXPECT_TRUE(mirror.contents() == run.store->contents());
}

}  // namespace
}  // namespace pulsepack::test
