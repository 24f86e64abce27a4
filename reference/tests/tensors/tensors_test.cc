// The Python package's tests cover most of this layer. These reach what it cannot.
#include "checkpoint/local_checkpoint.h"
#include "checkpoint/safetensors.h"
#include "pipeline/change_log.h"
#include "publish/snapshot.h"
#include "pulsepack/follower.h"
#include "pulsepack/tensor_publisher.h"
#include "support/tensor_views.h"
#include "tensors/arrange.h"
#include "tensors/tensor_patch.h"

namespace pulsepack::test {
namespace {

Bytes first_tensor_of(Checkpoint& checkpoint) {
  Bytes all;
  for (std::uint64_t block = 0; block < checkpoint.layout().items()[0].block_count; ++block) {
    Bytes scratch(checkpoint.layout().place_of(block).size);
    append(all, checkpoint.read(block, scratch));
  }
  return all;
}

TEST(ChangeLog, SpillsPastItsBudgetAndGivesTheSameChanges) {
  auto [before, after] = two_steps();
  const TensorCheckpoint checkpoint = arrange(view_of(before), {}, {});
  const Layout& layout = checkpoint.layout();
  const TempDir scratch;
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
  write_text(scratch / "file", "");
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
  const TempDir folder;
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
  // A repeat of an earlier step is read back.
  for (const auto& object : anchor) store->put(object.first, object.second);
  EXPECT_TRUE(publisher.publish(view_of(before), {.step = Step{0}}).was_there);
  for (const auto& object : anchor) store->remove(object.first);
  EXPECT_TRUE(publisher.publish(view_of(after), {.step = Step{1}}).was_there);
  EXPECT_TRUE(publisher.publish(view_of(before)).delta_size);
  EXPECT_TRUE(publisher.publish(view_of(after)).delta_size);
  for (const auto& object : anchor) store->put(object.first, object.second);
  const TensorView loaded = Follower(store).load().at(0);
  EXPECT_EQ(std::memcmp(loaded.data, after.data(), after.size()), 0);
}

TEST(TensorPatch, ReachesPastFourBillionElements) {
  constexpr std::uint64_t kCount = (std::uint64_t{1} << 32) + 8;
  const std::vector<TensorEntry> tensors{{"w", "BF16", {kCount}, 0, 0, 2 * kCount}};
  const Bytes header = safetensors_header(tensors);
  const Bytes before = random_bytes(16, 1);
  const TempDir folder;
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

TEST(Views, OverlapsAreFoundBehindAContiguousAccess) {
  struct Device final : TensorAccess {
    void read(std::uint64_t /*offset*/, MutableByteView out) override { std::ranges::fill(out, 0); }
    void write(std::uint64_t /*offset*/, std::span<const std::uint32_t> /*at*/,
               ByteView /*values*/) override {
      ++writes;
    }
    bool is_contiguous() const override { return true; }
    int writes = 0;
  };
  const Bytes zeros(16);
  const Bytes ones(8, 1);
  const auto both = [](const Bytes& bytes) {
    return TensorViews{{"a", "U8", {8}, bytes.data(), 8}, {"b", "U8", {8}, bytes.data(), 8}};
  };
  Bytes delta;
  diff_tensors(both(zeros), both(ones), [&](ByteView bytes) { append(delta, bytes); });
  const auto first = std::make_shared<Device>();
  const auto patch_with_second_at = [&](std::size_t offset) {
    ByteReader rest(delta);
    const auto source = [&](MutableByteView out) {
      const ByteView part = rest.take(std::min(out.size(), rest.rest().size()));
      std::ranges::copy(part, out.begin());
      return part.size();
    };
    patch_tensors({{"a", "U8", {8}, zeros.data(), 8, true, first},
                   {"b", "U8", {8}, &zeros[offset], 8, true, std::make_shared<Device>()}},
                  source);
  };
  EXPECT_ERROR(usage, "'a' and 'b' overlap in memory", patch_with_second_at(7));
  EXPECT_EQ(first->writes, 0);
  patch_with_second_at(8);
  EXPECT_EQ(first->writes, 1);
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
}  // namespace pulsepack::test
