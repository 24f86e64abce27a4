// Following a store for an engine whose fused and sharded tensors cannot serve as a base.
#pragma once

#include "pulsepack/follower.h"
#include "pulsepack/pull.h"

namespace pulsepack {

// One rank's handle on a shared directory, which all ranks of a machine use. The first rank to ask for a step
// fetches it, leaves its patches for the others, and moves the directory when it commits. Each rank gets the
// patches from the step that it last committed itself, wherever the directory is by then.
// A Mirror and its updates are for one thread at a time.
class Mirror {
 public:
  PULSEPACK_API Mirror(std::shared_ptr<Store> store, const std::filesystem::path& directory,
                       PullerOptions options = {}, Runtime runtime = {});

  // The first update has every tensor, dense. Null if this rank is at that step already. While another rank
  // has a step prepared, that step counts as the head, and asking for any other is `busy`.
  // A dense patch throws `conflict` if the directory has gone past its step; then prepare again.
  PULSEPACK_API std::unique_ptr<FollowerUpdate> prepare(const StepSelector& selector = {});

  // One conditional request. Empty while the store has no chain, or only an older one than was seen.
  PULSEPACK_API std::optional<Head> poll();

  // As Follower::open().
  PULSEPACK_API StepReader open(const StepSelector& selector = {});

  PULSEPACK_API std::optional<StepInfo> held() const;

  // Resumes after a cancellation, with a new store and runtime.
  PULSEPACK_API void resume(std::shared_ptr<Store> store, Runtime runtime);

 private:
  struct State;
  class RankUpdate;
  std::shared_ptr<State> state_;
};

}  // namespace pulsepack
