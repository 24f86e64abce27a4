#include "pulsepack/copy.h"

#include "runs/sample_run.h"

namespace pulsepack::test {
namespace {

// Covers MIR-3.
TEST(Copy, GivesTheSameBytesAndThenReadsOnlyWhatIsNew) {
  SampleRun run(20, SigningKey::generate());
  run.publish_through(41);
  run.publish_varied();
  HookedStore mirror;
  std::string last_written;
  mirror.before_in_turn([&](std::string_view operation, const std::string& key) {
    if (operation != "get") last_written = key;
  });
  EXPECT_EQ(copy_store(*run.store, mirror).objects, run.store->contents().size());
  EXPECT_TRUE(mirror.contents() == run.store->contents());
  EXPECT_EQ(last_written, kChainKey);

  run.publish(49);
  Keys read;
  run.store->before_in_turn([&](std::string_view, const std::string& key) { read.insert(key); });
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
