#include "pulsepack/mirror.h"
#include "runs/fixture.h"

namespace pulsepack::test {
namespace {

TEST(ChangeSet, OneRewrittenBlockLeavesATensorSparseForEveryReader) {
  TestRun run;
  Bytes weights(8 * kMiB);
  const auto publish = [&](std::uint64_t step) {
    run.publish(step, {{"m.safetensors", safetensors_file({{"w", "BF16", {weights.size() / 2}, weights}})}});
  };
  publish(1);
  Follower follower(run.store, {}, run.runtime);
  const TensorViews tensors = follower.load();
  Puller puller(run.store, run.folder / "live", {}, run.runtime);
  puller.prepare().value().commit();
  std::fill_n(weights.begin() + kMiB, kMiB, 1);
  publish(2);

  const TensorPatch patch = follower.prepare(tensors)->patch(0).value();
  ASSERT_EQ(patch.indices.size(), kMiB / 2);
  const PreparedUpdate update = puller.prepare().value();
  ASSERT_EQ(update.tensors()[0].form, TensorUpdate::Form::sparse);
  TensorPatch pulled{.indices = std::vector<std::int64_t>(kMiB / 2), .values = Bytes(kMiB)};
  update.read_sparse(0, pulled.indices, pulled.values);
  EXPECT_TRUE(pulled.indices == patch.indices && pulled.values == patch.values);
}

}  // namespace
}  // namespace pulsepack::test
