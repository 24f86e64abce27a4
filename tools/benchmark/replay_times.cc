#include "replay_times.h"

#include "base/fail.h"
#include "steps.h"
#include "stored_run.h"

namespace pulsepack::bench {

ReplayTimes measure_replay(const Settings& settings) {
  const Runtime runtime{.threads = settings.threads};
  Workers workers(runtime);
  Steps steps(settings);
  StoredRun run({}, DigestScheme::sha256, workers);
  Snapshot first = steps.load(0);
  Snapshot last = first;
  for (std::size_t step = 1; step < steps.size(); ++step) {
    Snapshot next = steps.load(step);
    if (next.layout() != first.layout())
      fail(ErrorClass::usage, "--replay needs checkpoints that all have the same files and tensors");
    run.add(&last, next);
    last = std::move(next);
  }

  ReplayTimes times{run.size(), first.bytes().size()};
  Snapshot weights = first;
  const auto time = [&](double& seconds, std::size_t stride, Checks checks) {
    weights.reset_to(&first);
    keep_shortest(seconds, settings.threads, [&] {
      for (std::size_t done = 0; done < run.size(); done += stride) run.apply(weights, done, stride, checks);
    });
    weights.expect_bytes_of(last, "a replay");
  };
  for (unsigned repeat = 0; repeat < settings.repeats; ++repeat) {
    time(times.with_digest.one_by_one, 1, Checks::usual);
    time(times.with_digest.at_once, run.size(), Checks::usual);
    time(times.with_checksums.one_by_one, 1, Checks::checksums);
    time(times.with_checksums.at_once, run.size(), Checks::checksums);
  }
  return times;
}

}  // namespace pulsepack::bench
