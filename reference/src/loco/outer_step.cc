#include "loco/outer_step.h"

#include <cmath>

#include "base/runtime.h"
#include "format/digest.h"
#include "format/limits.h"
#include "loco/arithmetic.h"
#include "loco/entries.h"

namespace pulsepack::loco {

// One thread's memory for stepping blocks.
class OuterStep::Worker {
 public:
  // Returns the hashes of the block's results.
  StateDigests try_block(const OuterStep& step, std::uint64_t block) {
    const std::size_t size = step.state_.theta.block(block).size();
    const std::span<float> theta = theta_.take(size);
    const std::span<float> momentum = momentum_.take(size);
    run(step, block, theta, momentum);
    return {hash_block(DigestScheme::sha256, bytes_of_floats(theta)),
            hash_block(DigestScheme::sha256, bytes_of_floats(momentum))};
  }

  void run(const OuterStep& step, std::uint64_t block, std::span<float> theta, std::span<float> momentum) {
    const SharedState& state = step.state_;
    const std::span<float> sum = sum_.take(theta.size());
    std::ranges::fill(sum, 0.0F);
    for (const Contribution& contribution : step.contributions_) {
      const Entries entries = with_error_context(
          contribution.name, [&] { return reader_.take(contribution.payloads[block], state.theta, block); });
      add_entries(entries.positions, entries.values, sum.data());
    }
    if (!run_step({state.theta.block(block).data(), state.momentum.block(block).data(), sum.data(),
                   static_cast<std::uint32_t>(sum.size()), step.settings_, theta.data(), momentum.data()})) {
      fail(ErrorClass::bad_checkpoint,
           "the outer step would make {} a NaN or an infinity; has the run diverged?",
           state.theta.describe(block, find_non_finite(theta).value_or(0)));
    }
  }

 private:
  EntryReader reader_;
  Scratch<float> sum_;
  Scratch<float> theta_;
  Scratch<float> momentum_;
};

SharedState::SharedState(const Tensors& theta_tensors, const Tensors& momentum_tensors)
    : theta("theta", theta_tensors), momentum("the momentum", momentum_tensors, theta) {
  Arrays::check_apart({&theta, &momentum}, {});
}

void check_settings(const OuterSettings& settings) {
  if (!std::isfinite(settings.lr) || !std::isfinite(settings.mu) || settings.divisor > limits::kTrainers) {
    fail(ErrorClass::usage, "lr and mu must be finite, and the divisor at most {}", limits::kTrainers);
  }
}

OuterStep::OuterStep(const SharedState& state, const Digest& theta, std::vector<Contribution> contributions,
                     OuterSettings settings, ThreadPool& pool, const Runtime& runtime)
    : state_(state), contributions_(std::move(contributions)), settings_(settings), pool_(pool) {
  check_settings(settings_);
  if (contributions_.empty()) fail(ErrorClass::usage, "an outer step needs at least one contribution");
  std::ranges::sort(contributions_, {},
                    [](const Contribution& contribution) { return contribution.root.rank; });
  check_members(theta);
  if (settings_.divisor == 0) settings_.divisor = static_cast<std::uint32_t>(contributions_.size());

  std::vector<Worker> workers(pool.size());
  std::vector<Digest> theta_hashes(state.theta.block_count());
  std::vector<Digest> momentum_hashes(theta_hashes.size());
  pool.for_each(theta_hashes.size(), [&](unsigned worker, std::uint64_t block) {
    throw_if_cancelled(runtime);
    const StateDigests hashes = workers[worker].try_block(*this, block);
    theta_hashes[block] = hashes.theta;
    momentum_hashes[block] = hashes.momentum;
  });
  result_ = {state.theta.digest_from(theta_hashes), state.momentum.digest_from(momentum_hashes)};
}

void OuterStep::check_members(const Digest& theta) const {
  const Contribution* before = nullptr;
  for (const Contribution& contribution : contributions_) {
    const ContributionRoot& root = contribution.root;
    with_error_context(contribution.name, [&] {
      check_base(root, state_.theta, theta);
      if (before == nullptr) return;
      if (root.rank == before->root.rank) {
        fail(ErrorClass::conflict, "it repeats the rank {} of {}; give each trainer its own", root.rank,
             before->name);
      }
      if (root.round != before->root.round || root.origin.run != before->root.origin.run) {
        fail(ErrorClass::conflict, "it is for another run or round than {}", before->name);
      }
    });
    before = &contribution;
  }
}

std::vector<Member> OuterStep::members() const {
  std::vector<Member> members;
  for (const Contribution& one : contributions_) members.push_back({one.root.origin.hash, one.root.rank});
  return members;
}

void OuterStep::commit() const {
  std::vector<Worker> workers(pool_.size());
  pool_.for_each(state_.theta.block_count(), [&](unsigned worker, std::uint64_t block) {
    workers[worker].run(*this, block, state_.theta.block(block), state_.momentum.block(block));
  });
}

Digest outer_step(const Tensors& theta, const Tensors& momentum, std::span<const ByteView> bundles,
                  const OuterSettings& settings, Trust trust, const Runtime& runtime) {
  const SharedState state(theta, momentum);
  ThreadPool pool(thread_count(runtime));
  std::vector<Contribution> contributions(bundles.size());
  pool.for_each(bundles.size(), [&](unsigned, std::uint64_t i) {
    contributions[i] = open_bundle(fmt::format("contribution {}", i), bundles[i], trust);
  });
  const OuterStep step(state, state.theta.digest(pool), std::move(contributions), settings, pool, runtime);
  step.commit();
  return step.result().theta;
}

}  // namespace pulsepack::loco
