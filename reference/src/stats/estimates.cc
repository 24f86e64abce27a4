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

void check_stats_options(const StatsOptions& options) {
  const auto check = [](std::string_view name, double value, double low, double end) {
    if (!(value >= low && value < end))
      fail(ErrorClass::usage, "{} must be at least {:g} and below {:g}, not {:g}", name, low, end, value);
  };
  const Assumptions& assumed = options.assumptions;
  check("the learning rate", assumed.learning_rate, 1e-30, 1000);
  check("the price", assumed.price_per_gb_month, 0, 1e9);
  check("Adam's first beta", assumed.beta1, 0, 1);
  check("Adam's second beta", assumed.beta2, 0, 1);
  check("the bandwidth, in bits per second,", assumed.bits_per_second, 1, 1e18);
  check("the step time, in seconds,", assumed.step_seconds, 1e-6, 1e9);
  constexpr std::size_t kMostWindows = 32;
  if (options.windows.size() > kMostWindows || std::ranges::count(options.windows, 0) > 0)
    fail(ErrorClass::usage, "there may be at most {} windows, each of 1 step or more", kMostWindows);
  if (options.from && options.to && *options.from > *options.to)
    fail(ErrorClass::usage, "the range from step {} to step {} is reversed", number_of(*options.from),
         number_of(*options.to));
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
