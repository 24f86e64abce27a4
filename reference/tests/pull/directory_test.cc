// What a pull does to the files of its directory.
#include <fstream>

#include "checkpoint/local_checkpoint.h"
#include "checkpoint/state_folder.h"
#include "pull/pull_fixture.h"
#include "pulsepack/prune.h"

namespace pulsepack::test {
namespace {

using testing::HasSubstr;
using PulledDirectory = PullFixture;

std::uint64_t bytes_written_by_process() {
  std::ifstream counters("/proc/self/io");
  std::string name;
  std::uint64_t value = 0;
  while (counters >> name >> value && name != "wchar:") {
  }
  return value;
}

TEST_F(PulledDirectory, GoesForwardsAndBackwardsAndARepeatChangesNothing) {
  publish_run(1, 2);
  const Published third = publish(3, model.drift().one_file());
  publish_run(4, 4);
  for (const std::uint64_t step : {2, 4, 1}) {
    EXPECT_EQ(pull_to(step).now.step, Step{step});
    EXPECT_TRUE(holds(steps[step]));
  }
  EXPECT_EQ(pull(store, dir, {.manifest = third.manifest}).now.digests, third.digests);
  const auto before = status_of(dir / "model.safetensors");
  EXPECT_FALSE(pull_to(3).changed);
  EXPECT_EQ(status_of(dir / "model.safetensors"), before);
  EXPECT_TRUE(holds(steps[3]));
}

TEST_F(PulledDirectory, AMistypedPullLeavesNothingBehind) {
  EXPECT_ERROR(not_found, "no store", pull_to());
  publish_run(1, 1);
  EXPECT_ERROR(not_found, "no step 9", pull_to(9));
  EXPECT_FALSE(fs::exists(dir));
  write_text(dir, "a file");
  EXPECT_ERROR(usage, "is a file", pull_to());
}

TEST_F(PulledDirectory, AOneElementChangeWritesFarLessThanTheFile) {
  model = DriftingModel(kMiB);
  publish_run(1, 1);
  pull_to();
  const std::uint64_t inode = status_of(dir / "model.safetensors")->inode;
  ++model.tensors[2].data[kMiB + 2];
  publish(2, model.one_file());
  const std::uint64_t before = bytes_written_by_process();
  pull_to();
  EXPECT_THAT(bytes_written_by_process() - before, testing::AllOf(testing::Gt(0U), testing::Lt(8 * kKiB)));
  EXPECT_EQ(status_of(dir / "model.safetensors")->inode, inode);
  EXPECT_TRUE(holds(steps[2]));
}

// Covers LOC-9.
TEST_F(PulledDirectory, StaleFilesGoAndTheUsersStay) {
  publish(1, merged(model.two_shards(), {{"old/deep/x", {1}}, {"shared/x", {2}}, {"empty/", {}}}));
  publish(2, model.drift().one_file());
  pull_to(1);
  const Tree users{{"notes.txt", {3}}, {"shared/mine", {4}}, {"cache/", {}}};
  write_tree(dir, users);
  pull_to(2);
  EXPECT_TRUE(holds(merged(steps[2], users)));
  EXPECT_LT(store->pack_bytes_read, 4000U);
  pull_to(1);
  EXPECT_TRUE(holds(merged(steps[1], users)));
}

TEST_F(PulledDirectory, APathMayChangeBetweenFileAndDirectory) {
  const std::vector<Tree> forms{{{"x", {1}}}, {{"x/y/z", {2}}}, {{"x/", {}}}, {{"x", {}}}};
  for (std::size_t i = 0; i < forms.size(); ++i) publish(i, merged(forms[i], {{"config.json", {0}}}));
  for (std::size_t pair = 0; pair < forms.size() * forms.size(); ++pair) {
    for (const std::size_t step : {pair / forms.size(), pair % forms.size()}) {
      pull_to(step);
      ASSERT_TRUE(holds(steps[step])) << pair;
    }
  }
}

// Covers LOC-10.
TEST_F(PulledDirectory, RefusesToDestroyTheUsersData) {
  publish(1, {{"x/y", {1}}});
  publish(2, {{"x", {2}}});
  publish(3, {{"x/y", {1}}, {"new/z", {3}}});
  publish(4, {{"x/y", {1}}, {"new", {4}}});
  pull_to(1);
  const Tree users{{"x/mine", {5}}, {"new", {6}}};
  write_tree(dir, users);
  EXPECT_ERROR(usage, "x/mine' is a file that pull did not put there", pull_to(2));
  EXPECT_ERROR(usage, "in the way of 'new/z'", pull_to(3));
  EXPECT_ERROR(usage, "in the way of 'new'", pull_to(4));
  EXPECT_TRUE(holds(merged(steps[1], users)));
  write_bytes(dir / "new", steps[4]["new"]);
  EXPECT_TRUE(pull_to(4).changed);
}

// Covers LOC-8.
TEST_F(PulledDirectory, NeverWritesThroughALink) {
  publish_run(1, 3);
  write_tree(temp / "blobs", steps[1]);
  fs::create_directory(dir);
  for (const auto& entry : steps[1]) fs::create_symlink(temp / "blobs" / entry.first, dir / entry.first);
  pull_to(2);
  EXPECT_LT(store->pack_bytes_read, 4000U);
  EXPECT_TRUE(read_tree(temp / "blobs") == steps[1]);

  Puller puller(store, dir);
  std::optional<PreparedUpdate> update = puller.prepare();
  fs::create_hard_link(dir / "model.safetensors", temp / "snapshot");
  update.value().commit();
  EXPECT_TRUE(holds(steps[3]));
  EXPECT_TRUE(read_file(temp / "snapshot", kGiB) == steps[2]["model.safetensors"]);
}

// Covers LOC-8.
TEST_F(PulledDirectory, NeverWritesOrRemovesThroughALinkedDirectory) {
  publish(1, {{"sub/x", {1}}});
  publish(2, {{"sub/x", {2}}});
  publish(3, {{"y", {3}}});
  pull_to(1);
  fs::rename(dir / "sub", temp / "elsewhere");
  fs::create_directory_symlink(temp / "elsewhere", dir / "sub");
  EXPECT_ERROR(usage, "sub' is a link", pull_to(2));
  pull_to(3);
  EXPECT_EQ(read_tree(temp / "elsewhere"), (Tree{{"x", {1}}}));
  fs::remove_all(state_folder_of(dir));
  fs::create_directory_symlink(temp / "elsewhere", state_folder_of(dir));
  EXPECT_ERROR(usage, "a directory of its own", pull_to(3));
}

TEST_F(PulledDirectory, AdoptsAnOlderStepInAnotherShardingOrTakesItAsABase) {
  model = DriftingModel(kMiB / 2);
  publishing.anchor_every = 3;
  publish_run(1, 2);
  const Tree old = model.two_shards();
  publish_run(3, 5);
  write_tree(temp / "hub", old);
  options.base = temp / "hub";
  pull_to();
  EXPECT_TRUE(holds(steps[5]));
  EXPECT_LT(store->pack_bytes_read, 2 * kMiB);

  options.base.reset();
  dir = temp / "hub";
  pull_to();
  EXPECT_TRUE(holds(merged(steps[5], old)));
  EXPECT_LT(store->pack_bytes_read, 2 * kMiB);
  EXPECT_THAT(notices, HasSubstr("a.safetensors' is no part of the step"));
}

// Covers LOC-12.
TEST_F(PulledDirectory, HealsByFetchingOnlyWhatIsDamaged) {
  model = DriftingModel(kMiB);
  publishing.anchor_every = 2;
  publish_run(1, 3);
  const fs::path file = dir / "model.safetensors";
  const auto expect_healed = [&](std::uint64_t step) {
    EXPECT_TRUE(pull_to(step).changed);
    EXPECT_TRUE(holds(steps[step]));
    EXPECT_THAT(notices, HasSubstr("rebuilding from the store"));
    EXPECT_LT(store->pack_bytes_read, 3 * kMiB);
  };
  pull_to(2);
  flip_byte(file, 3 * kMiB);
  expect_healed(2);
  flip_byte(file, 5 * kMiB);
  expect_healed(3);
  fs::resize_file(file, 7 * kMiB + 5000);
  expect_healed(3);
  options.verification = Verification::checksum;
  fs::remove(dir / "config.json");
  expect_healed(3);
}

TEST_F(PulledDirectory, OutlivesTheLossOfItsOwnRecords) {
  publish_run(1, 3);
  pull_to(1);
  fs::remove_all(state_folder_of(dir) / "objects");
  EXPECT_FALSE(pull_to(2).from_anchor);
  flip_byte(state_folder_of(dir) / "held", 40);
  pull_to(3);
  EXPECT_TRUE(holds(steps[3]));
  EXPECT_LT(store->pack_bytes_read, 4000U);
}

TEST_F(PulledDirectory, ResumesAColdStart) {
  model = DriftingModel(kMiB);
  const std::uint64_t size = publish(1, model.one_file()).anchor_size.value();
  store->pack_budget = size * 3 / 4;
  EXPECT_ERROR(unavailable, "the link is down", pull_to());
  EXPECT_TRUE(holds({}));
  store->pack_budget = UINT64_MAX;
  pull_to();
  EXPECT_TRUE(holds(steps[1]));
  EXPECT_LT(store->pack_bytes_read, size / 2);
  EXPECT_TRUE(fs::is_empty(state_folder_of(dir) / "staged"));
}

TEST_F(PulledDirectory, ExcludedFilesGoUnlessTheUserEditedThem) {
  publish(1, merged(model.one_file(), {{"optimizer.pt", random_bytes(100, 1)}}));
  publish(2, merged(model.drift().one_file(), {{"optimizer.pt", random_bytes(100, 2)}}));
  pull_to(1);
  write_text(dir / "config.json", "[]");
  options.exclude = {"*.pt", "config.json"};
  EXPECT_EQ(pull_to(2).now.files, 1U);
  EXPECT_TRUE(holds(merged({{"config.json", text_bytes("[]")}}, model.one_file())));
  options.exclude = {"config.json"};
  pull_to(2);
  EXPECT_TRUE(holds(merged({{"config.json", text_bytes("[]")}}, steps[2])));
}

TEST_F(PulledDirectory, LeavesOutPrunedFilesButKeepsThoseThatItHas) {
  for (std::uint64_t step = 1; step <= 3; ++step)
    publish(step, merged(model.drift().one_file(), {{"optimizer.pt", random_bytes(100, step)}}));
  pull_to(2);
  prune(*store, {.retention = Retention{.keep_steps = 3, .files = {{"*.pt", 1}}}});
  EXPECT_FALSE(pull_to(2).changed);
  EXPECT_TRUE(holds(steps[2]));
  EXPECT_ERROR(pruned, "'optimizer.pt' was pruned", pull_to(1));
  EXPECT_TRUE(holds(steps[2]));
  options.skip_pruned = true;
  EXPECT_THAT(pull_to(1).now.pruned_files, testing::ElementsAre("optimizer.pt"));
  steps[1].erase("optimizer.pt");
  EXPECT_TRUE(holds(steps[1]));
  pull_to(3);
  EXPECT_TRUE(holds(steps[3]));
}

// Covers LOC-1, LOC-3.
TEST_F(PulledDirectory, KeepsOutASecondPullAndWaitsForReaders) {
  publish_run(1, 2);
  pull_to(1);
  std::stop_source stop;
  Puller puller(store, dir, {}, {.stop = stop.get_token()});
  EXPECT_ERROR(busy, "another pull", pull_to());
  std::optional<PreparedUpdate> update = puller.prepare();
  {
    const LocalCheckpoint reader(dir);
    stop.request_stop();
    EXPECT_ERROR(cancelled, "", update->commit());
    EXPECT_TRUE(holds(steps[1]));
  }
  update.value().commit();
  EXPECT_TRUE(holds(steps[2]));
}

// Covers LOC-2, LOC-7.
TEST_F(PulledDirectory, StaysTornUntilTheStoreMakesUpForADamagedJournal) {
  publish_run(1, 2);
  pull_to(1);
  Puller(store, dir).prepare();
  fs::rename(state_folder_of(dir) / "prepared", journal_of(dir));
  flip_byte(journal_of(dir), fs::file_size(journal_of(dir)) / 2);
  EXPECT_FALSE(Puller(store, dir).held());
  EXPECT_ERROR(torn, "between two steps", LocalCheckpoint(dir));
  pull_to(1);
  EXPECT_THAT(notices, HasSubstr("cannot finish the commit"));
  EXPECT_TRUE(holds(steps[1]));
  EXPECT_FALSE(fs::exists(journal_of(dir)));
}

}  // namespace
}  // namespace pulsepack::test
