#include "trainers/commit_markers.h"

#include "support/helpers.h"

namespace pulsepack::test {
namespace {

TEST(TrainerFolders, ListsAFolderOnceForAllItsSaves) {
  const TempDir out;
  const Bytes some{1};
  write_tree(out.path(), {{"checkpoint-1/model.bin", some},
                          {"checkpoint-2/trainer_state.json", some},
                          {"checkpoint-3/model.bin", some},
                          {"checkpoint-10/model.bin", some}});
  const auto save = [&](const char* name) { return TrainerSave::scan({out / name}, {}); };
  TrainerFolders folders;
  EXPECT_FALSE(folders.follows_trainer_checkpoint(save("checkpoint-1")));
  fs::remove_all(out / "checkpoint-2");
  EXPECT_TRUE(folders.follows_trainer_checkpoint(save("checkpoint-3")));
  EXPECT_TRUE(folders.follows_trainer_checkpoint(save("checkpoint-10")));
  EXPECT_FALSE(TrainerFolders().follows_trainer_checkpoint(save("checkpoint-3")));
}

}  // namespace
}  // namespace pulsepack::test
