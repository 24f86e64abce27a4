// Every reader and writer has the same rules for polling and for older chains.
#include "pulsepack/prune.h"
#include "pulsepack/repair.h"
#include "pulsepack/tensor_publisher.h"
#include "repository/chain_view.h"
#include "runs/fixture.h"

namespace pulsepack::test {
namespace {

using testing::ElementsAre;

TEST(ChainReader, AResumedPublisherRemembersTheLastChain) {
  TestRun run;
  const Bytes weights(8);
  const TensorViews tensors{{"w", "U8", {8}, weights.data(), 8}};
  TensorPublisher publisher(run.store, {}, run.runtime);
  publisher.publish(tensors);
  const Tree older = run.store->contents();
  publisher.publish(tensors);
  publisher.resume(run.store, run.runtime);
  run.store->set_contents(older);
  EXPECT_ERROR(rollback, "went back", publisher.publish(tensors));
  publisher.resume(run.store, run.runtime);
  run.store->set_contents({});
  EXPECT_ERROR(not_found, "has lost its chain [repair_from_mirror] [recover_chain]",
               publisher.publish(tensors));
}

TEST(ChainReader, ADryRunDoesNotGoOnWithAnOlderChain) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  const Tree older = run.store->contents();
  for (unsigned step = 2; step <= 3; ++step) run.publish(step, small_checkpoint(step));
  run.store->once_before("get", ".delta", [&] { run.store->set_contents(older); });
  EXPECT_THROW(prune(*run.store, {.retention = Retention{1}, .dry_run = true}, run.runtime), Error);
}

TEST(ChainEdit, AnAnchorOfAnAbandonedStepIsNotTheLastAnchor) {
  TestRun run;
  for (unsigned step = 1; step <= 3; ++step) run.publish(step, small_checkpoint(step));
  for (const char* key : {"step2.pack", "step3.pack"}) run.store->remove(run.store->key_ending(key));
  run.publish(2, small_checkpoint(2, 4000, 1), {.rewind = true});
  const Repaired repaired = repair(*run.store, {.checkpoints = {run.save(small_checkpoint(3))}}, run.runtime);
  EXPECT_THAT(repaired.new_edges, ElementsAre(Step{3}));
  EXPECT_EQ(ChainView::load(Repository(*run.store), std::nullopt).chain().last_anchor_serial, 1);
}

}  // namespace
}  // namespace pulsepack::test
