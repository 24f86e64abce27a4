// Random histories, with kills, against a model of which steps and files a store has to keep.
#include <rapidcheck.h>

#include "prune/test_run.h"

namespace pulsepack::test {
namespace {

struct ModelStep {
  std::uint64_t step = 0;
  std::uint64_t serial = 0;
  bool abandoned = false;
  bool has_state = true;  // the files that match kStateGlob
};

constexpr const char* kStateGlob = "*.pt";

std::uint64_t pick(std::uint64_t lowest, std::uint64_t highest) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(lowest, highest + 1));
}

Retention pick_retention() {
  Retention retention{pick(1, 6) * (pick(0, 3) == 0 ? 10 : 1), pick(0, 3), pick(0, 1) * pick(2, 7)};
  if (pick(0, 1) == 0) retention.files.push_back({kStateGlob, pick(1, 4)});
  retention.drop_milestones = true;
  return retention;
}

class ModelledRun {
 public:
  explicit ModelledRun(std::uint64_t first_steps) : run_(4 * kKiB) {
    run_.optimizer_size = 100;
    run_.files["scheduler.pt"] = random_bytes(300, 1);
    run_.options.anchor_every = 7;
    run_.publish_steps(0, first_steps);
    for (const std::uint64_t step : numbers(0, first_steps)) add(step);
    adopt(std::nullopt, false);
  }

  void take_random_action() {
    const auto process = run_.connect();
    if (pick(0, 2) == 0)
      process->outage = {pick(0, 1) == 0 ? pick(0, 20) : pick(0, 150), pick(0, 1) == 0, /*lasts=*/true};
    const std::uint64_t action = pick(0, 9);
    if (action < 6) {
      publish(process, action == 0 ? pick(0, steps_.back().step) : steps_.back().step + pick(1, 2));
    } else if (action == 6) {
      survive(*process, [&] { compact(*process, {}, quick_runtime()); });
      adopt(std::nullopt, false);
    } else {
      const PruneOptions options{.retention = pick_retention(), .sweep = static_cast<Sweep>(pick(0, 2))};
      const std::vector<KeptStep> before = run_.history();
      survive(*process, [&] { prune(*process, options, quick_runtime()); });
      adopt(options.retention, !process->had_outage(), before);
    }
    // Publishing alone deletes nothing, so a fault would still be there at the next check.
    if (action >= 6 || process->had_outage()) check();
  }

  void check() {
    const testing::AssertionResult intact = run_.is_intact();
    if (!intact) RC_FAIL(intact.message());
  }

 private:
  static void survive(const HookedStore& process, const std::function<void()>& action) {
    try {
      action();
    } catch (const Error&) {
      if (!process.had_outage()) throw;
    }
  }

  void add(std::uint64_t step) {
    for (ModelStep& old : steps_) old.abandoned = old.abandoned || old.step >= step;
    steps_.push_back({step, steps_.empty() ? 1 : steps_.back().serial + 1});
  }

  void publish(const std::shared_ptr<HookedStore>& process, std::uint64_t step) {
    if (pick(0, 5) == 0) run_.add_many_files(static_cast<char>('a' + pick(0, 1)));
    if (pick(0, 3) == 0) ++run_.files["scheduler.pt"][0];
    if (pick(0, 7) == 0) run_.files["scheduler.pt"].push_back(0);
    PublisherOptions options{.anchor_every = pick(0, 4), .prune = pick(0, 2) == 0};
    if (options.prune) options.retention = pick_retention();
    const std::vector<KeptStep> before = run_.history();
    StepPublisher publisher(process, options, quick_runtime());
    survive(*process, [&] { run_.publish(publisher, step); });
    const bool landed = run_.history().back().manifest != before.back().manifest;
    RC_ASSERT(landed || process->had_outage());
    if (landed) add(step);
    adopt(options.retention, false);
  }

  // Checks that no more went than `retention` allows and, if `exact`, no less. Then follows the store.
  void adopt(const std::optional<Retention>& retention, bool exact,
             const std::vector<KeptStep>& before = {}) {
    std::vector<KeptStep> found = run_.history();
    std::vector<ModelStep> kept;
    std::uint64_t newer = 0;
    std::uint64_t newer_anchors = 0;
    for (std::size_t i = steps_.size(); i-- > 0;) {
      ModelStep step = steps_[i];
      const bool stays = !found.empty() && number_of(found.back().step) == step.step &&
                         found.back().abandoned == step.abandoned &&
                         serial_of(found.back(), step) == step.serial;
      const bool may_lose_state =
          retention && !retention->files.empty() && newer >= retention->files[0].keep_steps;
      if (!retention) {
        RC_ASSERT(stays);
      } else {
        const bool by_anchor = !step.abandoned && !before.empty() && before[i].anchor_size &&
                               newer_anchors++ < retention->keep_anchors;
        const bool wanted = newer < retention->keep_steps || by_anchor ||
                            (retention->keep_every != 0 && step.step % retention->keep_every == 0);
        RC_ASSERT(stays == wanted || (stays && !exact));
      }
      newer += step.abandoned ? 0 : 1;
      if (!stays) continue;
      const bool has_state = found.back().pruned_files == 0;
      RC_ASSERT(has_state == (step.has_state && !may_lose_state) || (!exact && has_state == step.has_state));
      step.has_state = has_state;
      kept.insert(kept.begin(), step);
      found.pop_back();
    }
    RC_ASSERT(found.empty());
    steps_ = kept;
  }

  // A manifest is first seen while its step is the newest with that number.
  std::uint64_t serial_of(const KeptStep& found, const ModelStep& candidate) {
    return serials_.emplace(found.manifest, candidate.serial).first->second;
  }

  TestRun run_;
  std::vector<ModelStep> steps_;
  std::map<Digest, std::uint64_t> serials_;
};

// Covers PRU-4, PRU-5, PRU-8 and PRU-9.
TEST(Model, EveryKeptStepRestoresAfterAnyHistory) {
  EXPECT_TRUE(rc::check([] {
    // Some runs are long enough to have chain pages.
    ModelledRun run(pick(0, 5) == 0 ? 85 : pick(0, 12));
    for (std::uint64_t actions = pick(1, 25); actions > 0; --actions) run.take_random_action();
    run.check();
  }));
}

// Covers PRU-9.
TEST(Model, APruneCanBeKilledAtEachRequestAndRunAgain) {
  const PruneOptions options{.retention = Retention{3, 0, 4, {{"*.pt", 2}}}, .sweep = Sweep::all_orphans};
  bool killed = true;
  std::uint64_t request = 0;
  for (; killed; ++request) {
    TestRun run(kKiB);
    run.files["scheduler.pt"] = {1, 2, 3};
    run.publish_steps(1, 9);
    const auto process = run.connect();
    process->outage = {request / 2, request % 2 == 0, /*lasts=*/true};
    killed = static_cast<bool>(throws(ErrorClass::unavailable, "the link is down",
                                      [&] { prune(*process, options, quick_runtime()); }));
    ASSERT_TRUE(run.is_intact()) << request;
    prune(run.store, options, quick_runtime());
    ASSERT_THAT(run.steps(), testing::ElementsAre(4, 7, 8, 9));
    ASSERT_TRUE(run.is_tidy()) << request;
  }
  EXPECT_GT(request, 20);
}

}  // namespace
}  // namespace pulsepack::test
