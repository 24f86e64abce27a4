// Reading a step part by part: what each read asks of the store.
#include "pulsepack/step_reader.h"

#include "pipeline/step_part.h"
#include "pulsepack/prune.h"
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
