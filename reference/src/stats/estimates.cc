#include "stats/estimates.h"

#include <algorithm>

#include "base/fail.h"

namespace pulsepack {
namespace {

double receive_seconds(const CodingCost& cost, double bits_per_second) {
  return 8 * cost.size / bits_per_second + cost.decode_seconds;
}

AnchorEstimate estimate_interval(std::uint64_t interval, const CodingCost& anchor, const CodingCost& delta,
                                 double replayed_share, double bits_per_second) {
  // A dense block is fetched in place of all that came before it, and so adds nothing to a cold start.
  const double most_deltas = static_cast<double>(interval - 1) * replayed_share;
  const double anchor_seconds = receive_seconds(anchor, bits_per_second);
  const double delta_seconds = receive_seconds(delta, bits_per_second);
  return {.interval = interval,
          .stored_size_per_step = delta.size + anchor.size / static_cast<double>(interval),
          .mean_cold_start_size = anchor.size + most_deltas / 2 * delta.size,
          .mean_cold_start_seconds = anchor_seconds + most_deltas / 2 * delta_seconds,
          .worst_cold_start_seconds = anchor_seconds + most_deltas * delta_seconds};
}

}  // namespace

void check_assumptions(const Assumptions& assumptions) {
  const auto check = [](std::string_view flag, double value, double low, double end) {
    if (!(value >= low && value < end))
      fail(ErrorClass::usage, "{} must be at least {:g} and below {:g}, not {:g}", flag, low, end, value);
  };
  check("--lr", assumptions.learning_rate, 1e-30, 1000);
  check("--price", assumptions.price_per_gb_month, 0, 1e9);
  check("--beta1", assumptions.beta1, 0, 1);
  check("--beta2", assumptions.beta2, 0, 1);
  check("--bandwidth, in bits per second,", assumptions.bits_per_second, 1, 1e18);
  check("--step-time, in seconds,", assumptions.step_seconds, 1e-6, 1e9);
}

double sync_seconds(const CodingCost& cost, double bits_per_second) {
  return cost.encode_seconds + 8 * cost.size / bits_per_second + receive_seconds(cost, bits_per_second);
}

double utilisation(const CodingCost& cost, double bits_per_second, double step_seconds) {
  return step_seconds / (step_seconds + sync_seconds(cost, bits_per_second));
}

Estimates make_estimates(std::vector<EncodingEstimate> encodings, const CodingCost& anchor,
                         const CodingCost& whole_checkpoint, double replayed_share,
                         const Assumptions& assumptions) {
  const double bandwidth = assumptions.bits_per_second;
  encodings.push_back({.name = "whole checkpoint", .cost = whole_checkpoint});
  for (EncodingEstimate& encoding : encodings) {
    encoding.sync_seconds = sync_seconds(encoding.cost, bandwidth);
    encoding.utilisation = utilisation(encoding.cost, bandwidth, assumptions.step_seconds);
  }
  Estimates estimates;
  // The last one is there for comparison: a publisher cannot choose it.
  estimates.best =
      std::ranges::min_element(encodings.begin(), encodings.end() - 1, {}, &EncodingEstimate::sync_seconds) -
      encodings.begin();
  for (const std::uint64_t interval : {1, 5, 10, 25, 50, 100, 250, 1000})
    estimates.anchor_intervals.push_back(
        estimate_interval(interval, anchor, encodings[0].cost, replayed_share, bandwidth));
  estimates.encodings = std::move(encodings);
  return estimates;
}

}  // namespace pulsepack
