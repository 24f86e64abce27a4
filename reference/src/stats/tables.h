// The tables that the text and the page share. Their cells are safe on a terminal, but are not HTML.
#pragma once

#include "pulsepack/stats.h"

namespace pulsepack {

// One without rows is not shown. One without a header is a list of labels and values.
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

// Those that change most come first.
std::vector<const TensorStats*> ranked_tensors(const Stats& stats);

// Leaves out the rare tiny and huge weights, whose rates are noise. Ascending.
std::vector<std::pair<int, ChangeCount>> common_magnitudes(const MagnitudeStats& magnitudes);
std::uint64_t weight_count(const MagnitudeStats& magnitudes);

}  // namespace pulsepack
