#include "report/tables.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "report/wording.h"
#include "stats/elements.h"

namespace pulsepack::cli {
namespace {

constexpr std::size_t kLongestName = 64;

void add_history_rows(const Stats& stats, Table& table) {
  std::uint64_t new_elements = 0;
  std::uint64_t with_pruned_files = 0;
  std::uint64_t gaps = 0;
  for (const StepStats& step : stats.steps) {
    new_elements += step.new_elements;
    with_pruned_files += step.pruned_files > 0 ? 1 : 0;
    gaps += step.spans_gap ? 1 : 0;
  }
  if (new_elements > 0)
    table.rows.push_back(
        {"Not compared", fmt::format("{} elements of new or reshaped tensors", new_elements)});
  if (with_pruned_files > 0)
    table.rows.push_back({"Pruned files", fmt::format("missing from {} of the steps", with_pruned_files)});
  if (gaps == 0) return;
  table.rows.push_back({"Thinned history", gaps == stats.steps.size()
                                               ? "each step spans pruned ones, and counts as one"
                                               : fmt::format("pruned steps come before {} of the steps, "
                                                             "which the means leave out",
                                                             gaps)});
}

}  // namespace

std::vector<StepBin> bin_steps(std::span<const StepStats> steps, std::size_t most) {
  const std::size_t length = divide_up(steps.size(), most);
  std::vector<StepBin> bins;
  for (std::size_t first = 0; first < steps.size(); first += length) {
    StepBin bin{steps.subspan(first, std::min(length, steps.size() - first))};
    for (const StepStats& step : bin.steps) {
      bin.count += step.count;
      bin.mean_delta_size += static_cast<double>(step.delta_size) / static_cast<double>(bin.steps.size());
    }
    bins.push_back(bin);
  }
  return bins;
}

std::vector<const TensorStats*> ranked_tensors(const Stats& stats) {
  std::vector<const TensorStats*> ranked;
  for (const TensorStats& tensor : stats.tensors) ranked.push_back(&tensor);
  std::ranges::sort(ranked, [](const TensorStats* a, const TensorStats* b) {
    return std::pair(a->count.sparsity(), a) < std::pair(b->count.sparsity(), b);
  });
  return ranked;
}

std::uint64_t weight_count(const MagnitudeStats& magnitudes) {
  std::uint64_t count = magnitudes.zero.elements + magnitudes.non_finite.elements;
  for (const auto& entry : magnitudes.by_exponent) count += entry.second.elements;
  return count;
}

std::vector<std::pair<int, ChangeCount>> common_magnitudes(const MagnitudeStats& magnitudes) {
  const std::uint64_t fewest = weight_count(magnitudes) / 20'000;
  std::vector<std::pair<int, ChangeCount>> common;
  for (const auto& entry : magnitudes.by_exponent) {
    if (entry.second.elements > fewest) common.emplace_back(entry);
  }
  return common;
}

Table summary_table(const Stats& stats) {
  Table table{"Summary"};
  table.rows = {{"Source", name_text(stats.source, 200)},
                {"Steps", fmt::format("{} ({} kept)", steps_text(stats.first_step, stats.last_step),
                                      stats.steps.size() + 1)},
                {"Checkpoint", fmt::format("{}, or {} as an anchor", format_size(stats.size),
                                           format_size(stats.anchor_size))}};
  if (!stats.estimates) {
    table.rows.push_back({"Changes", "none to measure, since there is only one step"});
    return table;
  }
  const EncodingEstimate& best = stats.estimates->encodings[stats.estimates->best];
  table.rows.push_back(
      {"Changed per step", fmt::format("{} (sparsity {})", percent_text(stats.total.changed_share()),
                                       percent_text(stats.total.sparsity()))});
  table.rows.push_back({"Bits per change", bits_text(stats.total.bits_per_change())});
  table.rows.push_back({"Delta per step", format_size(stats.total_delta_size / stats.summed_steps)});
  table.rows.push_back({"Best encoding", fmt::format("{} (estimated, at {})", flags_text(best),
                                                     bandwidth_text(stats.assumptions.bits_per_second))});
  add_history_rows(stats, table);
  return table;
}

Table step_table(const Stats& stats) {
  constexpr std::size_t kMostRows = 40;
  Table table{stats.steps.size() > kMostRows ? "Per step, as means" : "Per step",
              {"step", "changed", "sparsity", "bits/change", "delta"}};
  for (const StepBin& bin : bin_steps(stats.steps, kMostRows)) {
    const StepStats& first = bin.steps.front();
    std::string label = steps_text(first.step, bin.steps.back().step);
    if (first.spans_gap) label += fmt::format(" (from {})", number_of(first.base));
    table.rows.push_back({label, percent_text(bin.count.changed_share()), percent_text(bin.count.sparsity()),
                          bits_text(bin.count.bits_per_change()), size_text(bin.mean_delta_size)});
  }
  return table;
}

Table window_table(const Stats& stats) {
  Table table{"Over k steps", {"k", "changed", "sparsity", "windows"}};
  if (stats.windows.size() < 2) return table;
  for (const WindowStats& window : stats.windows) {
    table.rows.push_back({std::to_string(window.k), percent_text(window.count.changed_share()),
                          percent_text(window.count.sparsity()), std::to_string(window.samples)});
  }
  return table;
}

Table tensor_table(const Stats& stats) {
  constexpr std::size_t kMost = 10;
  constexpr std::size_t kLeast = 5;
  const std::vector<const TensorStats*> ranked = ranked_tensors(stats);
  Table table{"Per tensor, most changed first", {"tensor", "dtype", "sparsity", "bits/change"}};
  for (std::size_t i = 0; i < ranked.size(); ++i) {
    if (i == kMost && ranked.size() > kMost + kLeast + 1) {
      table.rows.push_back({fmt::format("({} more: see --json)", ranked.size() - kMost - kLeast)});
      i = ranked.size() - kLeast;
    }
    const TensorStats& tensor = *ranked[i];
    table.rows.push_back(
        {name_text(tensor.file.empty() ? tensor.name : tensor.file + ": " + tensor.name, kLongestName),
         escape(tensor.dtype), percent_text(tensor.count.sparsity()),
         bits_text(tensor.count.bits_per_change())});
  }
  return table;
}

Table magnitude_table(const Stats& stats) {
  Table table{"By magnitude before the step", {"|w| from", "share of weights", "changed"}};
  const std::uint64_t weights = weight_count(stats.magnitudes);
  const auto add = [&](const std::string& label, const ChangeCount& count) {
    if (count.elements > 0)
      table.rows.push_back(
          {label, percent_text(ratio(count.elements, weights)), percent_text(count.changed_share())});
  };
  add("zero", stats.magnitudes.zero);
  for (const auto& [exponent, count] : common_magnitudes(stats.magnitudes))
    add(fmt::format("2^{}", exponent), count);
  add("not finite", stats.magnitudes.non_finite);
  return table;
}

Table absorption_table(const Stats& stats) {
  const Assumptions& assumed = stats.assumptions;
  Table table{fmt::format("Absorption, assuming --lr {:g} --beta1 {:g} --beta2 {:g}", assumed.learning_rate,
                          assumed.beta1, assumed.beta2),
              {"threshold", "|w|", "weights above"}};
  const auto add = [&](const char* label, const Absorption::Threshold& threshold) {
    if (threshold.share)
      table.rows.push_back(
          {label, fmt::format("{:.2e}", threshold.magnitude), percent_text(threshold.share)});
  };
  add("256 x lr", stats.absorption.typical);
  add("Adam's worst case", stats.absorption.worst_case);
  return table;
}

Table encoding_table(const Stats& stats) {
  Table table{fmt::format("Estimated sync, assuming {} and {} a step",
                          bandwidth_text(stats.assumptions.bits_per_second),
                          seconds_text(stats.assumptions.step_seconds)),
              {"encoding", "size", "bits/change", "encode", "decode", "latency", "utilisation"}};
  if (!stats.estimates) return table;
  for (const EncodingEstimate& encoding : stats.estimates->encodings) {
    const bool is_best = table.rows.size() == stats.estimates->best;
    table.rows.push_back({encoding.name + (is_best ? " (best)" : ""), size_text(encoding.cost.size),
                          bits_text(encoding.bits_per_change), seconds_text(encoding.cost.encode_seconds),
                          seconds_text(encoding.cost.decode_seconds), seconds_text(encoding.sync_seconds),
                          percent_text(encoding.utilisation)});
  }
  return table;
}

Table usage_table(const Stats& stats) {
  Table table{"What the store saves", {"kind", "as checkpoints", "in the store", "saved"}};
  if (!stats.usage) return table;
  const Usage& usage = *stats.usage;
  const auto add = [&](const Usage::Part& part) {
    const double kept = static_cast<double>(part.stored_size) / static_cast<double>(part.raw_size);
    table.rows.push_back({part.kind, format_size(part.raw_size), format_size(part.stored_size),
                          part.raw_size == 0 ? "-" : fmt::format("{:.1f}%", 100 * (1 - kept))});
  };
  std::ranges::for_each(usage.parts, add);
  add(usage.total);
  if (usage.origin)
    table.rows.push_back(
        {"borrowed from " + describe_origin(*usage.origin), format_size(usage.borrowed_size), "-", ""});
  table.rows.push_back({fmt::format("a month, at {:g} a GB", stats.assumptions.price_per_gb_month),
                        fmt::format("{:.4f}", usage.raw_monthly_cost),
                        fmt::format("{:.4f}", usage.stored_monthly_cost), ""});
  return table;
}

Table anchor_table(const Stats& stats) {
  Table table{
      fmt::format("Estimated cost of anchor intervals, assuming {}; --anchor-every auto picks by cost",
                  bandwidth_text(stats.assumptions.bits_per_second)),
      {"--anchor-every", "stored per step", "cold start fetches", "mean time", "worst time"}};
  if (!stats.estimates) return table;
  for (const AnchorEstimate& anchor : stats.estimates->anchor_intervals) {
    table.rows.push_back({std::to_string(anchor.interval), size_text(anchor.stored_size_per_step),
                          size_text(anchor.mean_cold_start_size),
                          seconds_text(anchor.mean_cold_start_seconds),
                          seconds_text(anchor.worst_cold_start_seconds)});
  }
  return table;
}

Table metadata_table(const Stats& stats) {
  Table table{fmt::format("Metadata of step {}", number_of(stats.last_step))};
  for (const auto& [key, value] : stats.metadata)
    table.rows.push_back({name_text(key, kLongestName), name_text(value, 200)});
  return table;
}

}  // namespace pulsepack::cli
