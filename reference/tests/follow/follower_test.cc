#include "pulsepack/follower.h"

#include "pulsepack/mirror.h"
#include "pulsepack/step_reader.h"
#include "pulsepack/tensor_publisher.h"
#include "runs/fixture.h"
#include "store/memory_store.h"
#include "support/tensor_views.h"

namespace pulsepack::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Follower, ACommitThatFailsHalfWayIsTornAndCanBeRepeated) {
  const TempDir folder;
  const std::shared_ptr<Store> store = open_store(folder / "store");
  auto [before, after] = two_steps();
  TensorPublisher publisher(store);
  publisher.publish(view_of(before));
  publisher.publish(view_of(after));

  const auto access = std::make_shared<FlakyAccess>(before);
  Follower follower(store);
  const std::unique_ptr<FollowerUpdate> update = follower.prepare(view_through(access));
  access->broken_writes = true;
  EXPECT_THROW(update->commit(), Error);
  EXPECT_TRUE(throws(ErrorClass::torn, "the device is gone", [&] { update->commit(); }));
  EXPECT_FALSE(follower.held());
  access->broken_writes = false;
  update->commit();
  EXPECT_TRUE(access->bytes == after);
  EXPECT_EQ(follower.held().value().step, Step{1});
}

// The decoder lists changes class by class, and may read bytes as wider elements than their dtype has.
TEST(Follower, PatchesAscendInElementsOfTheDtype) {
  for (const auto& [dtype, width] : {std::pair("BF16", 2), std::pair("F8_E5M2", 1), std::pair("U8", 1)}) {
    for (const Encoding encoding : {Encoding::automatic, Encoding::fast, Encoding::overwrite}) {
      Bytes before = random_bytes(kBlockSize + 5000, 1);
      for (std::size_t at = 1; at < before.size(); at += 2) before[at] = 0x3A + before[at] % 4;
      for (std::size_t at = 0; at < before.size(); at += 2) before[at] &= 0xBF;
      Bytes after = before;
      std::vector<std::int64_t> indices;
      Bytes values;
      for (std::size_t at = 0; at < after.size(); at += 202) {
        after[at] ^= 1;
        indices.push_back(static_cast<std::int64_t>(at) / width);
        append(values, ByteView(after).subspan(at, width));
      }
      const auto view = [name = dtype, count = after.size() / width](Bytes& bytes) {
        return TensorViews{{"w", name, {count}, bytes.data(), bytes.size(), true}};
      };
      const auto store = std::make_shared<MemoryStore>();
      TensorPublisher publisher(store, {.encoding = {encoding}});
      publisher.publish(view(before));
      publisher.publish(view(after));

      const std::unique_ptr<FollowerUpdate> update =
          Follower(store, {.verification = Verification::checksum}).prepare(view(before));
      const TensorPatch patch = update->patch(0).value();
      if (std::string_view(dtype) != "U8") {
        EXPECT_EQ(patch.indices, indices) << dtype;
        EXPECT_TRUE(patch.values == values) << dtype;
      }
      update->commit();
      EXPECT_TRUE(before == after) << dtype;
    }
  }
}

// Covers EDG-11, EDG-12. Without the digest, a sparse change is checked without ever being applied.
TEST(Follower, ChecksumsAloneNoticeAWeightThatWasTouched) {
  for (const Encoding encoding : {Encoding::automatic, Encoding::fast, Encoding::overwrite}) {
    const auto store = std::make_shared<MemoryStore>();
    auto [before, after] = two_steps();
    TensorPublisher publisher(store, {.encoding = {encoding}});
    publisher.publish(view_of(before));
    Follower follower(store, {.verification = Verification::checksum});
    const TensorViews weights = view_of(before);
    ASSERT_EQ(follower.prepare(weights), nullptr);
    publisher.publish(view_of(after));

    before[kBlockSize + 100] ^= 1;
    const Bytes touched = before;
    EXPECT_ERROR(wrong_base, "tensor 'w' is no longer as step 0", follower.prepare(weights));
    EXPECT_TRUE(before == touched);
    follower.prepare(weights)->commit();
    EXPECT_TRUE(before == after);
  }
}

TEST(Follower, SaysOnceThatItWaitsOutAnOlderChain) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  const Tree older = run.store->contents();
  run.publish(2, small_checkpoint(2));
  Follower follower(run.store, {}, run.runtime);
  const TensorViews tensors = follower.load();
  run.store->set_contents(older);
  EXPECT_EQ(follower.prepare(tensors), nullptr);
  EXPECT_EQ(follower.prepare(tensors), nullptr);
  EXPECT_THAT(run.notices, ElementsAre(HasSubstr("older than one seen before")));
  EXPECT_ERROR(rollback, "went back", follower.load());
}

TEST(Follower, AnIdlePollDownloadsNothing) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  Follower follower(run.store, {}, run.runtime);
  Mirror mirror(run.store, run.new_path(), {}, run.runtime);
  const TensorViews tensors = follower.load();
  mirror.prepare()->commit();
  run.store->bytes_read = 0;
  EXPECT_EQ(follower.prepare(tensors), nullptr);
  EXPECT_EQ(mirror.prepare(), nullptr);
  EXPECT_EQ(run.store->bytes_read, 0);
}

TEST(Follower, NamesMatchExactly) {
  TestRun run;
  Bytes weights(8, 1);
  TensorViews views = view_of(weights);
  TensorPublisher(run.store).publish(views);
  views[0].name = "model.safetensors:w";
  EXPECT_EQ(Follower(run.store).prepare(views), nullptr);
  views[0].name = "module.w";
  EXPECT_ERROR(wrong_base, "has no tensor 'module.w'", Follower(run.store).prepare(views));
}

TEST(Follower, AStepThatItOpensSharesItsLastSeenChain) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  const Tree older = run.store->contents();
  run.publish(2, small_checkpoint(2));
  const Tree newer = run.store->contents();
  TestRun other;
  other.publish(3, small_checkpoint(3));
  const auto check = [&](auto follower) {
    run.store->set_contents(newer);
    EXPECT_EQ(follower.open().step().step, Step{2});
    run.store->set_contents(older);
    EXPECT_EQ(follower.poll().value().step, Step{2});
    run.store->set_contents(other.store->contents());
    EXPECT_ERROR(rollback, "run", follower.open());
  };
  check(Follower(run.store));
  check(Mirror(run.store, run.new_path()));
}

TEST(Follower, FetchesASmallFileAgainOnlyIfItChanged) {
  TestRun run;
  Follower follower(run.store);
  std::uint64_t step = 0;
  const auto requests_to_read = [&](const Bytes& config) {
    Tree tree = small_checkpoint(++step);
    tree["config.json"] = config;
    run.publish(step, tree);
    StepReader reader = follower.open();
    const std::uint64_t before = run.store->requests;
    EXPECT_EQ(reader.read_file("config.json"), config);
    return run.store->requests - before;
  };
  EXPECT_GT(requests_to_read({'1'}), 0);
  EXPECT_EQ(requests_to_read({'1'}), 0);
  EXPECT_GT(requests_to_read({'2'}), 0);
}

TEST(Follower, ItAndAPullerAndASharedDirectoryChooseSparseAlike) {
  TestRun run;
  std::vector<TestTensor> tensors{{"float", "BF16", {64}, Bytes(128)},
                                  {"integer", "I16", {64}, Bytes(128)},
                                  {"nan", "BF16", {64}, Bytes(128)},
                                  {"pairs", "C64", {16}, Bytes(128)}};
  run.publish(1, {{"m.safetensors", safetensors_file(tensors)}});
  Follower follower(run.store);
  const TensorViews views = follower.load();
  Mirror rank(run.store, run.new_path());
  rank.prepare()->commit();
  Puller puller(run.store, run.new_path());
  puller.prepare().value().commit();
  for (TestTensor& tensor : tensors)
    store_le<std::uint16_t>(&tensor.data[2], tensor.name == "nan" ? 0x7FC0 : 0x3F80);
  run.publish(2, {{"m.safetensors", safetensors_file(tensors)}});

  const std::unique_ptr<FollowerUpdate> updates[] = {follower.prepare(views), rank.prepare()};
  const std::vector<TensorUpdate> pulled = puller.prepare().value().tensors();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const bool is_sparse = tensors[i].name == "float";
    for (const auto& update : updates) EXPECT_EQ(update->patch(i).value().indices.empty(), !is_sparse) << i;
    EXPECT_EQ(pulled[i].form == TensorUpdate::Form::sparse, is_sparse) << i;
  }
}

TEST(Follower, ABaseOutlivesAChangeOfDirectory) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  const fs::path base = run.save(small_checkpoint(1));
  const fs::path start = fs::current_path();
  fs::current_path(base.parent_path());
  Mirror rank(run.store, "shared", {.base = base.filename()});
  Puller puller(run.store, "pulled", {.base = base.filename()});
  fs::current_path(start);
  run.store->pack_bytes_read = 0;
  EXPECT_NE(rank.prepare(), nullptr);
  EXPECT_TRUE(puller.prepare());
  EXPECT_EQ(run.store->pack_bytes_read, 0U);
}

}  // namespace
}  // namespace pulsepack::test
