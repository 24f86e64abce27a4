// Keeping tensors in memory at the head of a store.
#pragma once

#include "pulsepack/tensors.h"

namespace pulsepack {

class StepReader;

struct StepInfo {
  Step step{};
  Digest manifest;
  Digests digests;  // as the manifest states them, also for files and tensors that were not read
  std::map<std::string, std::string> metadata;
};

struct Head {
  Step step{};
  Digest manifest;
};

// New values for one tensor. It is dense where that is smaller, where a value is NaN, and for dtypes other
// than real floats of 8 bits or more, because engines mark the unchanged elements with NaN.
struct TensorPatch {
  std::string name;
  std::string dtype;
  std::vector<std::uint64_t> shape;
  std::vector<std::int64_t> indices;  // flat and ascending; empty if `values` is the whole tensor
  Bytes values;
};

enum class CommitCheck {
  checksums,  // throws `wrong_base`, and leaves the tensors as they were, if they changed since prepare()
  none,       // touches only the elements that change
};

// A step that is fetched and verified, and not yet written.
class PULSEPACK_API FollowerUpdate {
 public:
  virtual ~FollowerUpdate() = default;

  virtual const StepInfo& step() const = 0;

  virtual std::size_t tensor_count() const = 0;
  // A patch with only the tensor's name, dtype and shape.
  virtual TensorPatch describe(std::size_t tensor) const = 0;
  // Empty if that tensor stays as it is.
  virtual std::optional<TensorPatch> patch(std::size_t tensor) = 0;
  // All of that tensor, whether or not it changes. Empty for a tensor that the follower does not follow.
  virtual std::optional<TensorPatch> whole(std::size_t tensor) = 0;

  // Cannot be stopped. A second call does nothing. Throws `conflict` if the follower has moved on meanwhile.
  virtual void commit(CommitCheck check = CommitCheck::checksums) = 0;
};

struct FollowerOptions {
  std::optional<PublicKey> trust;  // empty: the first key that is seen
  Verification verification = Verification::digest;
  // Follow just the names that both the step and the tensors have. Otherwise any other name is an error,
  // unless it is tied to one of those. A notice names the tensors that stay as they are.
  bool partial = false;
};

// Names match exactly. One that several files of a step have is spelled PATH:NAME. A follower and its updates
// are for one thread at a time.
class Follower {
 public:
  PULSEPACK_API Follower(std::shared_ptr<Store> store, FollowerOptions options = {}, Runtime runtime = {});

  // The views are writable, and own their memory.
  PULSEPACK_API TensorViews load(const StepSelector& selector = {});

  // Only reads the tensors, which must outlive the update. Null if they are at that step already.
  // Throws `wrong_base` for a wrong name, dtype or shape, and if they are no longer the step that was last
  // loaded or committed, nor any other that is kept. A follower that holds no step rebuilds such tensors.
  // Tensors at other addresses than last time are hashed first.
  PULSEPACK_API std::unique_ptr<FollowerUpdate> prepare(const TensorViews& tensors,
                                                        const StepSelector& selector = {});

  // Names tensors of the steps that prepare() need not be given, such as copies that no loader reads.
  PULSEPACK_API void leave_out(std::set<std::string> names);

  // One conditional request. Empty while the store has no chain, or only an older one than was seen.
  // Throws `not_found` or `pruned` if the chain lacks that step.
  PULSEPACK_API std::optional<Head> poll(const StepSelector& selector = {});

  // Reads a step's names and files through this follower's store, pinned key and last-seen chain. The result
  // and the follower are for one thread at a time. Include step_reader.h to use it.
  PULSEPACK_API StepReader open(const StepSelector& selector = {});

  PULSEPACK_API std::optional<StepInfo> held() const;

  // Resumes after a cancellation, with a new store and runtime. It keeps its step and the last-seen chain.
  PULSEPACK_API void resume(std::shared_ptr<Store> store, Runtime runtime);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pulsepack
