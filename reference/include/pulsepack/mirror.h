// Following a store for an engine whose fused and sharded tensors cannot serve as a base.
#pragma once

#include "pulsepack/follower.h"
#include "pulsepack/pull.h"

namespace pulsepack {

// One rank's share of a pulled directory that all ranks of a machine use. The first rank to ask for a step
// fetches it, leaves its patches for the others, and moves the directory when it commits. Each rank gets the
// patches from the step that it last committed itself, wherever the directory is by then.
// A mirror and its updates are for one thread at a time.
class Mirror {
 public:
  Mirror(std::shared_ptr<Store> store, const std::filesystem::path& directory, PullerOptions options = {},
         Runtime runtime = {});

  // The first update has every tensor, dense. Null if this rank is at that step already. While another rank
  // has a step prepared, that step counts as the head, and asking for any other is `busy`.
  // A dense patch throws `conflict` if the directory has gone past its step; then prepare again.
  std::unique_ptr<FollowerUpdate> prepare(const StepSelector& selector = {});

  std::optional<StepInfo> held() const;

  // Goes on after a stop request, which the old store and runtime would obey for ever.
  void resume(std::shared_ptr<Store> store, Runtime runtime);

 private:
  struct State;
  class RankUpdate;
  std::shared_ptr<State> state_;
};

}  // namespace pulsepack
