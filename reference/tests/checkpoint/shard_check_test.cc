#include "checkpoint/local_checkpoint.h"
#include "support/helpers.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {
namespace {

class Shards : public testing::Test {
 protected:
  void add_shard(const std::string& path) const {
    write_bytes(root_ / path, safetensors_file({{"w", "U8", {1}, {7}}}));
  }
  void add_index(const std::string& path, const std::string& shard) const {
    write_text(root_ / path,
               R"({"metadata":{"total_size":9},"weight_map":{"w":")" + shard + R"("},"x":{"y":1}})");
  }
  std::size_t count_tensors(const InputOptions& options = {}) const {
    return LocalCheckpoint(root_, options).layout().tensors().size();
  }

  const TempDir dir_;
  const fs::path root_ = dir_ / "step";
  const std::string index_ = "model.safetensors.index.json";
};

TEST_F(Shards, AnIndexNeedsItsShardsBesideIt) {
  add_shard("a.safetensors");
  for (const std::string name : {"unet/m.safetensors.index.json", "unet/m.safetensors.index.fp16.json",
                                 "unet/m.safetensors.fp16.index.json"}) {
    add_index(name, "./a.safetensors");
    EXPECT_ERROR(bad_checkpoint, "'unet/a.safetensors', which is absent", count_tensors()) << name;
    EXPECT_EQ(count_tensors({.opaque = {name}}), 1);
    EXPECT_EQ(count_tensors({.exclude = {"unet/a.*"}}), 1);
    add_shard("unet/a.safetensors");
    EXPECT_EQ(count_tensors(), 2);
    fs::remove_all(root_ / "unet");
  }
  add_index("pytorch_model.bin.index.json", "never-downloaded.bin");
  EXPECT_EQ(count_tensors(), 1);
}

TEST_F(Shards, AnIndexCannotReachOutside) {
  add_shard("../outside.safetensors");
  for (const std::string& shard :
       {std::string("../outside.safetensors"), (dir_ / "outside.safetensors").string()}) {
    add_index(index_, shard);
    EXPECT_ERROR(bad_checkpoint, "absent", count_tensors());
  }
}

TEST_F(Shards, AnIndexMayComeFromWindowsButMustParse) {
  add_shard("a.safetensors");
  write_text(root_ / index_,
             "\xEF\xBB\xBF{\r\n\t\"weight_map\": {\r\n\"w\": \"a.safetensors\"\r\n}\r\n}\r\n");
  EXPECT_EQ(count_tensors(), 1);
  for (const char* broken : {"", R"({"weight_map":{"w":"a.saf)", "[]", "{}", R"({"weight_map":{"w":{}}})"}) {
    write_text(root_ / index_, broken);
    EXPECT_ERROR(bad_checkpoint, index_, count_tensors()) << broken;
    EXPECT_ERROR(bad_checkpoint, "[opaque '" + index_, count_tensors());
    EXPECT_EQ(count_tensors({.opaque = {"*.json"}}), 1);
  }
}

TEST_F(Shards, ANumberedSetMustBeWhole) {
  add_shard("model-00001-of-00003.safetensors");
  add_shard("model-00003-of-00003.safetensors");
  add_shard("model-00002-of-00002.safetensors");
  add_shard("model-00001-of-00002.safetensors");
  EXPECT_ERROR(bad_checkpoint, "'model-00002-of-00003.safetensors' is absent", count_tensors());
  EXPECT_EQ(count_tensors({.exclude = {"*-00002-of-00003.*"}}), 4);
  EXPECT_TRUE(LocalCheckpoint(root_ / "model-00001-of-00003.safetensors").is_single_file());
  add_index(index_, "model-00002-of-00003.safetensors");
  EXPECT_EQ(count_tensors({.opaque = {index_}}), 4);
  add_shard("model-00002-of-00003.safetensors");
  EXPECT_EQ(count_tensors(), 5);
}

TEST_F(Shards, SetsAndIndexesOfAnyFormatCount) {
  for (const auto& [present, absent] : {std::pair{"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"},
                                        {"m-00002-of-00002.bin", "m-00001-of-00002.bin"},
                                        {"m.data-00000-of-00002", "m.data-00001-of-00002"}}) {
    write_text(root_ / present, "x");
    EXPECT_ERROR(bad_checkpoint, absent, count_tensors());
    write_text(root_ / absent, "x");
  }
  for (const char* index : {"pytorch_model.bin.index.json", "tf_model.h5.index.json", "own.index.json"}) {
    add_index(index, "part");
    EXPECT_ERROR(bad_checkpoint, "'part', which is absent", count_tensors()) << index;
    fs::remove(root_ / index);
  }
  write_text(root_ / "search.index.json", "{}\n{}");
  write_text(root_ / ".cache/m-00001-of-00002.bin.lock", "");
  EXPECT_EQ(count_tensors(), 0);
  write_text(root_ / "pytorch_model.bin.index.json", R"({"weight_map":{)");
  EXPECT_ERROR(bad_checkpoint, "pytorch_model.bin.index.json", count_tensors());
}

TEST_F(Shards, OtherWaysOfNumberingAreUnderstood) {
  for (const std::string name : {"zero-00000-of-00002", "zero-00001-of-00002", "wide-00001-of-000001",
                                 "epoch-2-of-3", "best-of-4", "-of-", "x-001-of-99999999999999999999"}) {
    add_shard(name + ".safetensors");
  }
  EXPECT_EQ(count_tensors(), 7);
  add_shard("m-00002-of-00002.fp16.safetensors");
  EXPECT_ERROR(bad_checkpoint, "'m-00001-of-00002.fp16.safetensors'", count_tensors());
}

}  // namespace
}  // namespace pulsepack::test
