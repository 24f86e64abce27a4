// Following a store for an engine whose fused and sharded tensors cannot serve as a base.
#pragma once

#include "pulsepack/follower.h"
#include "pulsepack/pull.h"

namespace pulsepack {

// One rank's handle on a shared directory, which all ranks of a machine use. The first rank to ask for a step
// fetches it, leaves its patches for the others, and moves their copy. Each rank gets the patches from the
// step that it last committed itself, wherever the copy is by then.
// A Mirror and its updates are for one thread at a time.
class Mirror {
 public:
  // Where the ranks keep their copy of the step.
  enum class Keeping {
    files,  // in the directory, durably, as a Puller would
    // The tensors alone, in memory that is freed when the last rank ends. The directory only remembers the
    // chain. No rank waits for another's commit, so the ranks of several engines can share it.
    memory,
  };

  // `options.start_over` makes the directory forget its run, key and chain now, and only now.
  PULSEPACK_API Mirror(std::shared_ptr<Store> store, const std::filesystem::path& directory,
                       PullerOptions options = {}, Runtime runtime = {}, Keeping keeping = Keeping::files);

  // The first update has every tensor, dense. Null if this rank is at that step already.
  // With files: while another rank has a step prepared, that step counts as the head, and asking for any
  // other is `busy`. A dense patch throws `conflict` if the directory has gone past its step; prepare again.
  PULSEPACK_API std::unique_ptr<FollowerUpdate> prepare(const StepSelector& selector = {});

  // Throws as prepare() would if the store's chain does not continue the one that the directory has seen.
  // Fetches no step, and writes nothing.
  PULSEPACK_API void check_chain();

  // As Follower::poll().
  PULSEPACK_API std::optional<Head> poll(const StepSelector& selector = {});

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
