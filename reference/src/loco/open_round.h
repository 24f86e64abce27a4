// Waiting for a round to be sealed. Every trainer that waits tries to seal it, so none is a leader.
#pragma once

#include "loco/sealed_state.h"

namespace pulsepack::loco {

class OpenRound {
 public:
  // Opens the round after `head`. `state` must be the result of `head`.
  OpenRound(const RoundStore& rounds, const SharedState& state, const Round& head,
            const TrainerOptions& options, ThreadPool& pool, const Runtime& runtime);

  // Adds this trainer's contribution, which is stored already and need not be fetched.
  void add_own(const Contribution& contribution);
  // Returns once the store has the round, whoever sealed it.
  void wait();
  const Gathered& gathered() const { return gathered_; }

 private:
  void collect();
  // The ranks whose contributions are neither gathered nor refused.
  std::vector<std::uint32_t> awaited(const std::set<std::uint32_t>& among) const;
  void try_to_seal();

  const RoundStore& rounds_;
  const SharedState& state_;
  Round head_;
  const TrainerOptions& options_;
  ThreadPool& pool_;
  const Runtime& runtime_;
  std::set<std::uint32_t> expected_;
  std::set<std::uint32_t> refused_;
  Gathered gathered_;
};

}  // namespace pulsepack::loco
