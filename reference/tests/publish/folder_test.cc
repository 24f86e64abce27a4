// Publishing a trainer's checkpoints from the disk.
#include <thread>

#include "runs/fixture.h"

namespace pulsepack::test {
namespace {

fs::path save_checkpoint(const fs::path& folder, unsigned step) {
  fs::path path = folder / ("checkpoint-" + std::to_string(step));
  write_tree(path, small_checkpoint(step));
  return path;
}

TEST(FolderPublishing, OnePublisherDoesNotFetchOldManifestsAgain) {
  TestRun run;
  Publisher publisher(run.store, {.anchor_every = 0}, run.runtime);
  publisher.publish(save_checkpoint(run.folder.path(), 1));
  const std::string first = run.store->key_ending(".manifest");
  publisher.publish(save_checkpoint(run.folder.path(), 2));
  int fetches = 0;
  run.store->before_in_turn([&](std::string_view, const std::string& key) { fetches += key == first; });
  publisher.publish(save_checkpoint(run.folder.path(), 3));
  EXPECT_EQ(fetches, 0);
}

TEST(FolderPublishing, ALinkThatIsMadeDuringTheReadBackKeepsTheCheckpoint) {
  TestRun run;
  const fs::path out = run.folder / "out";
  const fs::path old = save_checkpoint(out, 1);
  save_checkpoint(out, 2);
  run.runtime.on_progress = [&](const Progress& progress) {
    if (progress.activity != "reading back" || is_link(out / "best")) return;
    fs::create_symlink("checkpoint-1", out / "best");
    std::this_thread::sleep_for(std::chrono::seconds(1));  // until the folder's listing has expired
  };
  Publisher(run.store, {.keep_sources = 1}, run.runtime).publish_all(std::vector{out});
  EXPECT_EQ(read_tree(old), small_checkpoint(1));
  EXPECT_THAT(run.notices, testing::Contains(testing::HasSubstr("'best' links to it")));
}

}  // namespace
}  // namespace pulsepack::test
