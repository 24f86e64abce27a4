// Every operation gets around the same damage, and says what that costs.
#include "pulsepack/compact.h"
#include "pulsepack/history.h"
#include "pulsepack/mirror.h"
#include "runs/fixture.h"

namespace pulsepack::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

// Step 2 has an anchor as well as a delta.
void publish_with_two_paths(TestRun& run, unsigned last_step) {
  for (unsigned step = 1; step <= last_step; ++step) {
    run.options.anchor_every = step == 2 ? 1 : 0;
    run.publish(step, small_checkpoint(step));
  }
}

std::string anchor_pack(const TestRun& run, std::string_view step) {
  for (const std::string& key : run.store->keys("anchors/")) {
    if (key.ends_with(fmt::format("{}.pack", step))) return key;
  }
  return {};
}

TEST(Fallback, AnUnreadableObjectDoesNotStopARestoreOrAPull) {
  TestRun run;
  publish_with_two_paths(run, 2);
  run.store->before = [bad = anchor_pack(run, "step2")](std::string_view, const std::string& key) {
    if (key == bad) throw Error(ErrorClass::io, "a bad sector", key);
  };
  EXPECT_EQ(run.restored(), small_checkpoint(2));
  pull(run.store, run.folder / "live", {}, {}, run.runtime);
  EXPECT_EQ(read_tree(run.folder / "live"), small_checkpoint(2));
  EXPECT_THAT(run.notices, Contains(HasSubstr("taking another path")).Times(2));
}

TEST(Fallback, APublishReadsItsBaseAroundDamage) {
  TestRun run;
  publish_with_two_paths(run, 3);
  run.store->flip_bit(anchor_pack(run, "step2"), 800);
  EXPECT_EQ(run.publish(4, small_checkpoint(4)).anchor_size, std::nullopt);
  EXPECT_THAT(run.notices, Contains(HasSubstr("taking another path")));
  EXPECT_EQ(run.restored(), small_checkpoint(4));
}

TEST(Fallback, CompactReadsAroundDamage) {
  TestRun run;
  publish_with_two_paths(run, 9);
  run.store->flip_bit(anchor_pack(run, "step2"), 800);
  const std::size_t objects = run.store->keys().size();
  const std::vector<MergedDelta> merged = compact(*run.store, {}, run.runtime);
  EXPECT_FALSE(merged.empty());
  EXPECT_EQ(run.store->keys().size(), objects + 2 * merged.size()) << "a root and a pack for each";
  EXPECT_EQ(run.restored(), small_checkpoint(9));
}

TEST(Fallback, AnchorsGoOnWithoutScratchSpace) {
  TestRun run;
  run.options = {.anchor_every = 1, .background_anchors = true};
  run.publish(1, small_checkpoint(1));
  run.runtime.scratch_dir = run.folder / "absent";
  run.publish(2, small_checkpoint(2));
  EXPECT_TRUE(read_history(*run.store).steps.back().anchor_size);
  EXPECT_THAT(run.notices, Contains(HasSubstr("uploading the anchor directly")));
}

TEST(Fallback, ALostLocalBaseIsANotice) {
  TestRun run;
  Publisher publisher(run.store, {}, run.runtime);
  const fs::path first = run.save(small_checkpoint(1));
  publisher.publish(first);
  fs::remove_all(first);
  EXPECT_TRUE(publisher.publish(run.save(small_checkpoint(2))).delta_size);
  EXPECT_THAT(run.notices, Contains(HasSubstr("from the store instead")));
}

TEST(Fallback, ALostManifestOfThePulledStepIsANotice) {
  TestRun run;
  const fs::path live = run.folder / "live";
  run.publish(1, small_checkpoint(1));
  pull(run.store, live, {}, {}, run.runtime);
  run.publish(2, small_checkpoint(2));
  run.store->remove(run.store->key_ending("step1.manifest"));
  fs::remove_all(live / ".pulsepack/objects");
  pull(run.store, live, {}, {}, run.runtime);
  EXPECT_EQ(read_tree(live), small_checkpoint(2));
  EXPECT_THAT(run.notices, Contains(HasSubstr("step1.manifest")));
}

TEST(Fallback, ABadChainPageIsANotice) {
  TestRun run;
  for (unsigned step = 1; step <= 49; ++step) {
    run.options.anchor_every = step == 33 ? 1 : 0;
    run.publish(step, small_checkpoint(step % 2, 200));
  }
  run.store->flip_bit(run.store->key_ending(".page"), 800);
  EXPECT_EQ(run.restored(), small_checkpoint(1, 200));
  EXPECT_THAT(run.notices, Contains(HasSubstr(".page")));
}

TEST(Fallback, WholeTensorsForTheRanksOfAMirrorAreANotice) {
  TestRun run;
  Mirror mirror(run.store, run.folder / "mirror", {}, run.runtime);
  Tree renamed = small_checkpoint(2);
  renamed["c.safetensors"] = renamed.extract("b.safetensors").mapped();
  for (const Tree& tree : {small_checkpoint(1), renamed}) {
    Publisher(run.store, {}, run.runtime).publish(run.save(tree));
    mirror.prepare()->commit();
  }
  EXPECT_THAT(run.notices, Contains(HasSubstr("whole tensors")));
}

}  // namespace
}  // namespace pulsepack::test
