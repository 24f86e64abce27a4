// The Python package's tests cover most of this layer. These reach what it cannot.
#include "checkpoint/local_checkpoint.h"
#include "checkpoint/safetensors.h"
#include "pipeline/change_log.h"
#include "publish/snapshot.h"
#include "pulsepack/follower.h"
#include "pulsepack/tensor_publisher.h"
#include "store/memory_store.h"
#include "support/helpers.h"
#include "tensors/arrange.h"
#include "tensors/tensor_patch.h"

namespace pulsepack {
namespace {

using test::random_bytes;

TensorViews view_of(Bytes& bytes) {
  return {{"w", "BF16", {bytes.size() / 2}, bytes.data(), bytes.size(), true}};
}

// The first block changes wholly, the second a little, and the third not at all.
std::pair<Bytes, Bytes> two_steps() {
  const Bytes before = random_bytes(2 * kBlockSize + 1000, 1);
  Bytes after = before;
  std::ranges::copy(random_bytes(kBlockSize, 2), after.begin());
  for (std::size_t at = kBlockSize; at < 2 * kBlockSize; at += 201) ++after[at];
  return {before, after};
}

Bytes first_tensor_of(Checkpoint& checkpoint) {
  Bytes all;
  for (std::uint64_t block = 0; block < checkpoint.layout().items()[0].block_count; ++block) {
    Bytes scratch(checkpoint.layout().place_of(block).size);
    append(all, checkpoint.read(block, scratch));
  }
  return all;
}

// Fails at the second block on request.
struct FlakyAccess final : TensorAccess {
  explicit FlakyAccess(Bytes contents) : bytes(std::move(contents)) {}

  void read(std::uint64_t offset, MutableByteView out) override {
    if (broken_reads && offset == kBlockSize) throw Error(ErrorClass::io, "the device is gone");
    std::ranges::copy(ByteView(bytes).subspan(offset, out.size()), out.begin());
  }
  void write(std::uint64_t offset, std::span<const std::uint32_t> positions, ByteView values) override {
    if (broken_writes && offset == kBlockSize) throw Error(ErrorClass::io, "the device is gone");
    EXPECT_TRUE(std::ranges::is_sorted(positions));
    BlockChange{positions, values}.apply_to(MutableByteView(bytes).subspan(offset));
  }

  Bytes bytes;
  bool broken_reads = false;
  bool broken_writes = false;
};

TensorViews view_through(const std::shared_ptr<FlakyAccess>& access) {
  TensorViews views = view_of(access->bytes);
  views[0].data = nullptr;
  views[0].access = access;
  return views;
}

TEST(ChangeLog, SpillsPastItsBudgetAndGivesTheSameChanges) {
  auto [before, after] = two_steps();
  const TensorCheckpoint checkpoint = arrange(view_of(before), {}, {});
  const Layout& layout = checkpoint.layout();
  const test::TempDir scratch;
  const auto redo = [](const Layout& of, ChangeLog log, Bytes bytes, ByteView target) {
    ChangeLog::Buffer buffer;
    for (std::uint64_t block = 0; block < 3; ++block) {
      const BlockPlace at = of.place_of(block);
      log.set(block, redo_of(find_changes(ByteView(bytes).subspan(at.item_offset, at.size),
                                          target.subspan(at.item_offset, at.size), of.items()[0].format)));
    }
    for (std::uint64_t block = 0; block < 3; ++block)
      log.get(block, buffer).apply_to(MutableByteView(bytes).subspan(block * kBlockSize));
    EXPECT_TRUE(log.has(0));
    log.release();
    EXPECT_FALSE(log.has(0));
    return bytes;
  };
  for (const std::uint64_t budget : {std::uint64_t{0}, kBlockSize / 2})
    EXPECT_TRUE(redo(layout, {layout, {.scratch_dir = scratch.path()}, budget}, before, after) == after);
  const Runtime nowhere{.scratch_dir = scratch / "file" / "below"};
  test::write_text(scratch / "file", "");
  EXPECT_TRUE(redo(layout, {layout, nowhere}, before, after) == after);
  EXPECT_THROW(redo(layout, {layout, nowhere, 0}, before, after), Error);
}

TEST(TensorSnapshot, AFailedCaptureLeavesTheLastStep) {
  auto [before, after] = two_steps();
  const auto access = std::make_shared<FlakyAccess>(after);
  TensorCheckpoint first = arrange(view_of(before), {}, {});
  TensorCheckpoint second = arrange(view_through(access), {}, {});
  const Runtime runtime{.threads = 1};
  const Digest manifest{{1}};
  Workers workers(runtime);
  const BlockSet all(first.layout(), all_items(first.layout()));
  TensorSnapshot snapshot;
  snapshot.advance(first, all, workers);
  snapshot.keep(manifest);

  access->broken_reads = true;
  EXPECT_THROW(snapshot.advance(second, all, workers), Error);
  EXPECT_EQ(snapshot.advanced(), nullptr);
  access->broken_reads = false;
  snapshot.advance(second, all, workers);
  EXPECT_TRUE(first_tensor_of(*snapshot.advanced()) == after);
  EXPECT_TRUE(first_tensor_of(*snapshot.previous(manifest)) == before);
  EXPECT_EQ(snapshot.previous(Digest{{2}}), nullptr);
}

TEST(TensorPublisher, KeepsItsCopyRightHoweverAPublishEnds) {
  const test::TempDir folder;
  const std::shared_ptr<Store> store = open_store(folder / "store");
  auto [before, after] = two_steps();
  const auto access = std::make_shared<FlakyAccess>(after);
  TensorPublisher publisher(store, {}, {.threads = 1});
  publisher.publish(view_of(before));
  access->broken_reads = true;
  EXPECT_ERROR(io, "the device is gone", publisher.publish(view_through(access)));
  access->broken_reads = false;
  // With the anchor's bytes gone, a delta can come only from a copy that is right.
  std::vector<std::pair<std::string, Bytes>> anchor;
  store->list("anchors/", [&](const ListedObject& object) {
    anchor.emplace_back(object.key, store->get(object.key, object.size, {}).bytes);
  });
  for (const auto& object : anchor) store->remove(object.first);
  EXPECT_TRUE(publisher.publish(view_through(access)).delta_size);
  EXPECT_TRUE(publisher.publish(view_of(before), {.step = Step{0}}).was_there);
  EXPECT_TRUE(publisher.publish(view_of(after), {.step = Step{1}}).was_there);
  EXPECT_TRUE(publisher.publish(view_of(before)).delta_size);
  EXPECT_TRUE(publisher.publish(view_of(after)).delta_size);
  for (const auto& object : anchor) store->put(object.first, object.second);
  const TensorView loaded = Follower(store).load().at(0);
  EXPECT_EQ(std::memcmp(loaded.data, after.data(), after.size()), 0);
}

TEST(Follower, ACommitThatFailsHalfWayIsTornAndCanBeRepeated) {
  const test::TempDir folder;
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
  EXPECT_TRUE(test::throws(ErrorClass::torn, "the device is gone", [&] { update->commit(); }));
  EXPECT_FALSE(follower.held());
  access->broken_writes = false;
  update->commit();
  EXPECT_TRUE(access->bytes == after);
  EXPECT_EQ(follower.held().value().step, Step{1});
}

// The decoder lists changes class by class, and may read bytes as wider elements than their dtype has.
TEST(Follower, PatchesAscendInElementsOfTheDtype) {
  for (const auto& [dtype, width] : {std::pair("BF16", 2), std::pair("F8_E5M2", 1), std::pair("U8", 1)}) {
    for (const Encoding encoding : {Encoding::automatic, Encoding::overwrite}) {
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

// Covers EDG-11, EDG-12. Without the digest, a sparse overwrite is checked without ever being applied.
TEST(Follower, ChecksumsAloneNoticeAWeightThatWasTouched) {
  for (const Encoding encoding : {Encoding::automatic, Encoding::overwrite}) {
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

TEST(TensorPatch, ReachesPastFourBillionElements) {
  constexpr std::uint64_t kCount = (std::uint64_t{1} << 32) + 8;
  const std::vector<TensorEntry> tensors{{"w", "BF16", {kCount}, 0, 0, 2 * kCount}};
  const Bytes header = safetensors_header(tensors);
  const Bytes before = random_bytes(16, 1);
  const test::TempDir folder;
  const File sparse = File::create(folder / "model.safetensors");
  sparse.write_at(0, header);
  sparse.write_at(header.size() + 2 * kCount - before.size(), before);

  LocalCheckpoint checkpoint(sparse.path());
  const Item& item = checkpoint.layout().items()[0];
  Bytes after(before.size());
  checkpoint.read(item.block_count - 1, after);
  ASSERT_EQ(after, before);
  store_le<std::uint16_t>(&after[14], 0x3F80);
  ChangeLog log(checkpoint.layout(), {});
  ChangeSet changes(checkpoint.layout(), log);
  const std::uint64_t last = item.block_count - 1;
  changes.record({.number = last, .place = checkpoint.layout().place_of(last), .bytes = after}, checkpoint,
                 false);
  const TensorPatch patch = make_patch(checkpoint.layout(), 0, changes, checkpoint).value();
  EXPECT_EQ(patch.indices, std::vector<std::int64_t>{kCount - 1});
  EXPECT_EQ(patch.values, (Bytes{0x80, 0x3F}));
}

TEST(Views, ThoseThatContradictThemselvesAreRefused) {
  Bytes bytes(8);
  const TensorView good = view_of(bytes)[0];
  TensorView short_of_bytes = good;
  short_of_bytes.size = 6;
  TensorView without_data = good;
  without_data.data = nullptr;
  EXPECT_ERROR(usage, "given twice", digest_tensors({good, good}));
  EXPECT_ERROR(usage, "does not fit", digest_tensors({short_of_bytes}));
  EXPECT_ERROR(usage, "no data", digest_tensors({without_data}));
  EXPECT_ERROR(usage, "not allowed", digest_tensors({good}, {.files = {{"../up", {}}}}));
}

}  // namespace
}  // namespace pulsepack
