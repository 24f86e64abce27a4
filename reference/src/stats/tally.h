// Turns a run's snapshots, taken one at a time, into its statistics.
#pragma once

#include <tuple>

#include "stats/heat_map.h"

namespace pulsepack {

class Tally {
 public:
  // `step_count` steps will follow `first`. An earlier snapshot is kept only while a window starts at it.
  Tally(Snapshot first, std::uint64_t step_count, const StatsOptions& options, Workers& workers);

  void add(Snapshot next, bool spans_gap);
  // Leaves the source, the metadata and the edges to the caller.
  Stats finish();

 private:
  struct Window {
    WindowStats stats;
    Snapshot start;
    std::uint64_t length = 0;
  };

  struct Sums {
    std::uint64_t steps = 0;
    ChangeCount total;
    std::uint64_t delta_size = 0;
    std::map<std::tuple<std::string, std::string, std::string>, ChangeCount> tensors;  // name, file, dtype
    std::map<std::string, std::uint64_t> file_payloads;
    MagnitudeStats magnitudes;
    std::vector<Window> windows;
    std::uint64_t sampled_steps = 0;
    std::uint64_t sampled_changes = 0;
    Trials trials;
  };

  void start_sums();
  void add_to_sums(const Snapshot& next, const Comparison& comparison, bool sampled);
  void advance_windows(const Snapshot& next);
  Estimates estimate(const Trial& anchor, std::uint64_t checkpoint_size) const;

  const StatsOptions& options_;
  Meter meter_;
  HeatMapBuilder heat_map_;
  const std::uint64_t sample_every_;
  const Step first_step_;
  Snapshot last_;
  std::vector<StepStats> steps_;
  Sums sums_;
  bool summing_gaps_ = true;  // true until the first step that spans no gap
};

// `file_payloads` has the payload bytes of each opaque file, by path, summed like the tensors'.
std::vector<StatsWarning> diagnose(const Stats& stats,
                                   const std::map<std::string, std::uint64_t>& file_payloads);

}  // namespace pulsepack
