#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "report/figures.h"
#include "report/plot.h"
#include "report/wording.h"
#include "stats/estimates.h"

namespace pulsepack::cli {
namespace {

Axis seconds_axis(std::string title, double low, double high) {
  return log_axis(std::move(title), std::max(low, 1e-6), std::max(high, 1e-6), seconds_text);
}

std::string power_of_ten_size(double bytes) {
  std::string text = size_text(bytes);
  if (const std::size_t point = text.find(".0"); point != std::string::npos) text.erase(point, 2);
  return text;
}

}  // namespace

std::string sync_figures(const Stats& stats) {
  if (!stats.estimates) return {};
  const Assumptions& assumed = stats.assumptions;
  const std::vector<EncodingEstimate>& encodings = stats.estimates->encodings;
  const Axis x = log_axis("bandwidth (Mbit/s)", std::min(1e6, assumed.bits_per_second),
                          std::max(1e11, assumed.bits_per_second),
                          [](double bits) { return fmt::format("{:g}", bits / 1e6); });
  std::vector<double> extremes;
  for (const EncodingEstimate& encoding : encodings)
    extremes.insert(extremes.end(),
                    {sync_seconds(encoding.cost, x.low), sync_seconds(encoding.cost, x.high)});
  Plot latency("Estimated sync latency", x,
               seconds_axis("latency (time)", std::ranges::min(extremes), std::ranges::max(extremes)));
  Plot busy("Estimated compute utilisation", x, value_axis("time spent computing (%)", 100));

  constexpr int kSegments = 50;
  for (std::size_t i = 0; i < encodings.size(); ++i) {
    Points seconds;
    Points shares;
    for (int k = 0; k <= kSegments; ++k) {
      const double bandwidth = x.low * std::pow(x.high / x.low, static_cast<double>(k) / kSegments);
      seconds.push_back({bandwidth, sync_seconds(encodings[i].cost, bandwidth)});
      shares.push_back({bandwidth, 100 * utilisation(encodings[i].cost, bandwidth, assumed.step_seconds)});
    }
    latency.line(seconds, series_colour(i), encodings[i].name);
    busy.line(shares, series_colour(i), encodings[i].name);
  }
  for (Plot* plot : {&latency, &busy})
    plot->marker(assumed.bits_per_second, series_colour(5), bandwidth_text(assumed.bits_per_second));
  return latency.html() + busy.html();
}

std::string anchor_figures(const Stats& stats) {
  if (!stats.estimates) return {};
  Points mean;
  Points worst;
  Points stored;
  for (const AnchorEstimate& anchor : stats.estimates->anchor_intervals) {
    const auto interval = static_cast<double>(anchor.interval);
    mean.push_back({interval, anchor.mean_cold_start_seconds});
    worst.push_back({interval, anchor.worst_cold_start_seconds});
    stored.push_back({interval, std::max(anchor.stored_size_per_step, 1.0)});
  }
  const Axis x = log_axis("anchor interval (publishes)", 1, mean.back().x,
                          [](double interval) { return fmt::format("{:g}", interval); });
  Plot cold_start("Estimated cold start", x,
                  seconds_axis("fetch and decode (time)", mean.front().y, worst.back().y));
  cold_start.line(mean, series_colour(0), "mean");
  cold_start.line(worst, series_colour(1), "worst");
  Plot storage("Estimated storage", x,
               log_axis("stored per step (bytes)", stored.back().y, stored.front().y, power_of_ten_size));
  storage.line(stored, series_colour(0));
  return cold_start.html() + storage.html();
}

}  // namespace pulsepack::cli
