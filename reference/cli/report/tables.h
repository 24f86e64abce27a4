// The tables that the text and the page share. Their cells are safe on a terminal, but are not HTML.
#pragma once

#include "pulsepack/stats.h"

namespace pulsepack::cli {

// A table without rows is not shown. A table without a header is a list of labels and values.
struct Table {
  std::string title;
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;
};

Table summary_table(const Stats& stats);
Table step_table(const Stats& stats);
Table window_table(const Stats& stats);
Table tensor_table(const Stats& stats);
Table magnitude_table(const Stats& stats);
Table absorption_table(const Stats& stats);
Table encoding_table(const Stats& stats);
Table anchor_table(const Stats& stats);
Table usage_table(const Stats& stats);
Table metadata_table(const Stats& stats);

// Consecutive steps that share a row or a point, so that a long run's table or plot stays small.
struct StepBin {
  std::span<const StepStats> steps;  // never empty
  ChangeCount count;
  double mean_delta_size = 0;
};
// At most `most` bins. All but the last have the same length.
std::vector<StepBin> bin_steps(std::span<const StepStats> steps, std::size_t most);

// Those that change most come first.
std::vector<const TensorStats*> ranked_tensors(const Stats& stats);

// Leaves out the rare tiny and huge weights, whose rates are noise. Ascending.
std::vector<std::pair<int, ChangeCount>> common_magnitudes(const MagnitudeStats& magnitudes);
std::uint64_t weight_count(const MagnitudeStats& magnitudes);

}  // namespace pulsepack::cli
