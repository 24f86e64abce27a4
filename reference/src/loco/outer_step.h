// The outer step, in two passes: a trial that finds every fault and the result's digests, and then the
// change.
#pragma once

#include "loco/contribution.h"

namespace pulsepack::loco {

// The tensors that are the same on every trainer.
struct SharedState {
  Arrays theta;
  Arrays momentum;

  SharedState(const Tensors& theta_tensors, const Tensors& momentum_tensors);
};

// Throws `usage` unless a round can have these settings.
void check_settings(const OuterSettings& settings);

class OuterStep {
 public:
  // Runs the trial. `theta` is the digest of the state's theta.
  OuterStep(const SharedState& state, const Digest& theta, std::vector<Contribution> contributions,
            OuterSettings settings, ThreadPool& pool, const Runtime& runtime);

  std::vector<Member> members() const;
  const OuterSettings& settings() const { return settings_; }  // its divisor is not 0
  const StateDigests& result() const { return result_; }

  // At most once, while the state is as the trial saw it.
  void commit() const;

 private:
  class Worker;

  void check_members(const Digest& theta) const;

  const SharedState& state_;
  std::vector<Contribution> contributions_;  // ascending by rank
  OuterSettings settings_;
  ThreadPool& pool_;
  StateDigests result_;
};

}  // namespace pulsepack::loco
