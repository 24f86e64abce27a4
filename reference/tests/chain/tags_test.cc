#include "pulsepack/prune.h"
#include "pulsepack/verify.h"
#include "runs/editing_run.h"

namespace pulsepack::test {
namespace {

// As a faulty writer would.
void plant_tags(EditingRun& run, const std::map<std::string, Serial>& tags) {
  ChainWriter(Repository(*run.store), {}, run.runtime).commit([&](const ChainView*, ChainEdit& edit) {
    edit.chain.tags.insert(tags.begin(), tags.end());
  });
}

TEST(DanglingTag, HarmsOnlyThoseWhoSelectIt) {
  EditingRun run;
  run.add({1, 3});
  run.tag("Latest", 1);
  plant_tags(run, {{"lost", 0}});
  run.add({2, 4});
  prune(*run.store, {.retention = Retention{.keep_steps = 2}}, run.runtime);
  EXPECT_EQ(run.steps(), "1:Latest 3 4");
  EXPECT_EQ(run.view().select(parse_step_selector("Latest")).step, Step{1});
  EXPECT_EQ(run.restored(), EditingRun::content(4));
  EXPECT_ERROR(malformed, "[mend_tag lost]", run.view().select({.tag = "lost"}));
  EXPECT_ERROR(not_found, "tagged", run.view().select({.tag = "Lost"}));
  EXPECT_TRUE(list_tags(*run.store).at(1).is_dangling);

  const Damage damage = verify(*run.store).damage;
  ASSERT_EQ(damage.faults.size(), 1);
  EXPECT_EQ(damage.error_class(), ErrorClass::malformed);
  EXPECT_TRUE(damage.lost_steps.empty());
  EXPECT_TRUE(delete_tag(*run.store, "lost").is_dangling);
  EXPECT_TRUE(verify(*run.store).damage.empty());
}

TEST(DanglingTag, AboveTheHeadStopsNewRecordsUntilItIsMovedOrDeleted) {
  EditingRun run;
  run.add({1, 3});
  plant_tags(run, {{"far", UINT64_MAX}, {"next", 3}});
  const Tree before = run.store->contents();
  EXPECT_ERROR(malformed, "names no step", run.add({4}));
  EXPECT_ERROR(malformed, "names no step", run.add({2}));
  EXPECT_ERROR(malformed, "names no step", run.go_back({Step{1}}));
  EXPECT_EQ(run.store->contents(), before);
  delete_tag(*run.store, "far");
  EXPECT_ERROR(malformed, "[mend_tag next]", run.add({4}));
  EXPECT_FALSE(set_tag(*run.store, "next", {}).previous);
  run.add({4});
  EXPECT_EQ(run.steps(), "1 3:next 4");
}

}  // namespace
}  // namespace pulsepack::test
