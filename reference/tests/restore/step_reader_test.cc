// Reading a step part by part: what each read asks of the store.
#include "pulsepack/step_reader.h"

#include "pipeline/step_part.h"
#include "pulsepack/prune.h"
#include "pulsepack/tensor_publisher.h"
#include "repository/chain_view.h"
#include "repository/range_cache.h"
#include "runs/fixture.h"

namespace pulsepack::test {
namespace {

TEST(StepReader, NeverAsksForTheChainAgainNorTwiceForAnObject) {
  for (const DigestScheme scheme : {DigestScheme::sha256, DigestScheme::xxh3}) {
    TestRun run;
    run.options.digest = scheme;
    for (unsigned step = 1; step <= 3; ++step) run.publish(step, small_checkpoint(step));
    RangeCache cache(16 * kMiB);
    StepReader reader(run.store, {}, {}, {.range_cache = &cache});
    run.store->refuse("get", kChainKey);
    for (const auto& [path, bytes] : small_checkpoint(3)) EXPECT_EQ(reader.read_file(path), bytes);
    run.store->refuse("get", "");
    const Tree tree = small_checkpoint(3);
    for (const StoredTensor& tensor : reader.tensors()) {
      const TensorView view = reader.read_tensor(tensor.name);
      const ByteView bytes(static_cast<const std::uint8_t*>(view.data), tensor.size);
      EXPECT_NE(text_of(tree.at(tensor.file)).find(text_of(bytes)), std::string::npos) << tensor.name;
    }
  }
}

TEST(StepReader, GoesOnWithANewerChainWhenItsObjectsAreGone) {
  TestRun run;
  for (unsigned step = 1; step <= 3; ++step) run.publish(step, small_checkpoint(step));
  StepReader head(run.store, {}, {}, run.runtime);
  StepReader first(run.store, {.step = Step{1}}, {}, run.runtime);
  prune(*run.store, {.retention = Retention{.keep_steps = 1}});
  EXPECT_EQ(head.read_file("a.safetensors"), small_checkpoint(3).at("a.safetensors"));
  EXPECT_ERROR(pruned, "step 1 was pruned", first.read_file("a.safetensors"));
  EXPECT_THAT(run.notices, testing::IsEmpty());
}

TEST(StepReader, DamageIsRefusedAndNotRemembered) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  RangeCache cache(16 * kMiB);
  StepReader reader(run.store, {}, {}, {.range_cache = &cache});
  const std::string pack = run.store->key_ending(".pack");
  run.store->flip_bit(pack, 800);
  EXPECT_ERROR(corrupt, pack, reader.read_tensor("frozen"));
  run.store->flip_bit(pack, 800);
  EXPECT_EQ(reader.read_file("b.safetensors"), small_checkpoint(1).at("b.safetensors"));
}

class TensorRanges : public testing::Test {
 protected:
  static constexpr std::uint64_t kSize = 3 * kBlockSize + 100;

  void publish(std::uint64_t seed) {
    bytes = random_bytes(kSize, seed);
    const TensorView view{.name = "w", .dtype = "U8", .shape = {kSize}, .data = bytes.data(), .size = kSize};
    TensorPublisher(run.store, run.options).publish({view});
  }

  // Returns the receipt, and expects the right bytes.
  Bytes read(StepReader& reader, std::uint64_t start, std::uint64_t end) const {
    Bytes out(end - start);
    Bytes receipt = reader.read_ranges(std::array{TensorRange{"w", start, out}});
    EXPECT_EQ(text_of(out), text_of(bytes).substr(start, end - start));
    return receipt;
  }

  TestRun run;
  Bytes bytes;
};

TEST_F(TensorRanges, PartsAreVerifiedTogether) {
  publish(1);
  StepReader earlier(run.store);
  const Bytes stale = read(earlier, kBlockSize + 7, kSize);
  publish(2);
  StepReader reader(run.store);
  EXPECT_THAT(read(reader, 0, kSize), testing::IsEmpty());
  const Bytes first = read(reader, 0, kBlockSize + 7);
  const Bytes rest = read(reader, kBlockSize + 7, kSize);
  EXPECT_NO_THROW(reader.check_receipts(std::array{first, rest}));
  EXPECT_ERROR(usage, "not read whole", reader.check_receipts(std::array{first}));
  EXPECT_ERROR(mismatch, "tensor 'w'", reader.check_receipts(std::array{read(reader, 0, 1), stale}));
  // Two readers must have had the same bytes in a block that they share.
  EXPECT_ERROR(mismatch, "tensor 'w'", reader.check_receipts(std::array{stale, first, rest}));
  for (std::size_t i = 0; i < first.size(); ++i) {
    Bytes changed = first;
    changed[i] ^= 0x40;
    EXPECT_THROW(reader.check_receipts(std::array{changed, rest}), Error) << i;
  }
  EXPECT_THROW(reader.check_receipts(std::array{Bytes(first.begin(), first.end() - 1), rest}), Error);
}

TEST_F(TensorRanges, OnlyTheBlocksOfARangeAreFetched) {
  publish(1);
  run.store->flip_bit(run.store->key_ending(".pack"), 800);
  StepReader reader(run.store);
  read(reader, 2 * kBlockSize, kSize);
  Bytes out(2);
  EXPECT_ERROR(corrupt, ".pack", reader.read_ranges(std::array{TensorRange{"w", 0, out}}));
  EXPECT_ERROR(usage, "and so not 2 from", reader.read_ranges(std::array{TensorRange{"w", kSize - 1, out}}));
  EXPECT_ERROR(not_found, "no tensor 'v'", reader.read_ranges(std::array{TensorRange{"v", 0, out}}));
}

TEST(StepReader, APartHoldsNothingOfTheOtherTensors) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  const ChainView view = ChainView::load(Repository(run.store), std::nullopt);
  const StepContents step = fetch_contents(view.repository(), view.identity().run, view.head());
  const StepPart part = part_for_tensor(step, 1);
  EXPECT_EQ(part.items, (ItemSet{true, false}));
  EXPECT_EQ(part.contents.items[0], step.items[1]);
  EXPECT_EQ(part.placement.spans, (Spans{{0, 1, step.layout->items()[1].first_block}}));
}

}  // namespace
}  // namespace pulsepack::test
