// Keeping tensors in memory at the head of a store.
#pragma once

#include "pulsepack/tensors.h"

namespace pulsepack {

struct StepInfo {
  Step step{};
  Digest manifest;
  Digests digests;
  std::map<std::string, std::string> metadata;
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
class FollowerUpdate {
 public:
  virtual ~FollowerUpdate() = default;

  virtual const StepInfo& step() const = 0;

  virtual std::size_t tensor_count() const = 0;
  // Empty if that tensor stays as it is.
  virtual std::optional<TensorPatch> patch(std::size_t tensor) = 0;

  // Cannot be stopped. A second call does nothing. Throws `conflict` if the follower has moved on meanwhile.
  virtual void commit(CommitCheck check = CommitCheck::checksums) = 0;
};

struct FollowerOptions {
  std::optional<PublicKey> trust;  // empty: the first key that is seen
  Verification verification = Verification::digest;
  // Follow just the names that both the step and the tensors have. Otherwise any other name is an error,
  // unless it is tied to one of those.
  bool partial = false;
};

// A name that several files of a step have is spelled PATH:NAME. A follower and its updates are for one
// thread at a time.
class Follower {
 public:
  Follower(std::shared_ptr<Store> store, FollowerOptions options = {}, Runtime runtime = {});

  // The views are writable, and own their memory.
  TensorViews load(const StepSelector& selector = {});

  // Only reads the tensors, which must outlive the update. Null if they are at that step already.
  // Throws `wrong_base` for a wrong name, dtype or shape, and if they are no longer the step that was last
  // loaded or committed, nor any other that is kept. A follower that holds no step rebuilds such tensors.
  // Tensors that lie elsewhere than last time are hashed first.
  std::unique_ptr<FollowerUpdate> prepare(const TensorViews& tensors, const StepSelector& selector = {});

  std::optional<StepInfo> held() const;

  // Goes on after a stop request, which the old store and runtime would obey for ever.
  void resume(std::shared_ptr<Store> store, Runtime runtime);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pulsepack
