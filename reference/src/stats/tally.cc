#include "stats/tally.h"

#include <set>

#include "stats/estimates.h"

namespace pulsepack {
namespace {

// Trying every encoding takes several times as long as the rest of a comparison.
constexpr std::uint64_t kMostSampledSteps = 16;

CodingCost mean_cost(const Trial& sum, std::uint64_t steps) {
  const auto count = static_cast<double>(steps);
  return {static_cast<double>(sum.size) / count, sum.encode_seconds / count, sum.decode_seconds / count};
}

StepStats describe_step(const Snapshot& base, const Snapshot& target, const Comparison& comparison) {
  StepStats step{.step = target.step,
                 .base = base.step,
                 .count = comparison.total,
                 .delta_size = comparison.trials[0].size};
  const Layout& layout = target.checkpoint->layout();
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
    if (target.items[i] && comparison.items[i].elements == 0)
      step.new_elements += element_count(layout.tensors()[i].dtype, layout.tensors()[i].size);
  }
  for (std::size_t file = 0; file < layout.files().size(); ++file) {
    if (!target.items[layout.item_of_file(file)]) ++step.pruned_files;
  }
  return step;
}

bool name_repeats(const std::vector<TensorEntry>& tensors, std::size_t i) {
  return (i > 0 && tensors[i - 1].name == tensors[i].name) ||
         (i + 1 < tensors.size() && tensors[i + 1].name == tensors[i].name);
}

}  // namespace

Tally::Tally(Snapshot first, std::uint64_t step_count, const StatsOptions& options, Workers& workers)
    : options_(options),
      meter_(workers),
      heat_map_(step_count),
      sample_every_(divide_up(step_count, kMostSampledSteps)),
      first_step_(first.step),
      last_(std::move(first)) {
  start_sums();
}

void Tally::start_sums() {
  sums_ = {};
  for (const std::uint64_t k : std::set(options_.windows.begin(), options_.windows.end())) {
    if (k > 1) sums_.windows.push_back({{.k = k}, last_});
  }
}

void Tally::add(Snapshot next, bool spans_gap) {
  // A step that spans pruned ones changes more than a single step does, and would distort the sums.
  if (summing_gaps_ && !spans_gap) {
    summing_gaps_ = false;
    start_sums();
  }
  const bool summed = spans_gap == summing_gaps_;
  const bool sampled = summed && sums_.steps % sample_every_ == 0;
  const Comparison comparison =
      meter_.compare(last_, next, sampled ? Meter::Depth::all_encodings : Meter::Depth::default_encoding);
  steps_.push_back(describe_step(last_, next, comparison));
  steps_.back().spans_gap = spans_gap;
  heat_map_.add(next, comparison);
  if (summed) {
    add_to_sums(next, comparison, sampled);
    advance_windows(next);
  } else {
    for (Window& window : sums_.windows) window = {window.stats, next};
  }
  last_ = std::move(next);
}

void Tally::add_to_sums(const Snapshot& next, const Comparison& comparison, bool sampled) {
  ++sums_.steps;
  sums_.total += comparison.total;
  sums_.delta_size += comparison.trials[0].size;
  add_magnitudes(sums_.magnitudes, comparison.magnitudes);
  const Layout& layout = next.checkpoint->layout();
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
    if (comparison.items[i].elements == 0) continue;
    const TensorEntry& tensor = layout.tensors()[i];
    const std::string file = name_repeats(layout.tensors(), i) ? layout.files()[tensor.file].path : "";
    sums_.tensors[{tensor.name, file, tensor.dtype}] += comparison.items[i];
  }
  for (std::size_t file = 0; file < layout.files().size(); ++file) {
    const std::uint64_t size = comparison.items[layout.item_of_file(file)].payload_size;
    if (size > 0 && layout.files()[file].kind == FileKind::opaque)
      sums_.file_payloads[layout.files()[file].path] += size;
  }
  if (!sampled) return;
  ++sums_.sampled_steps;
  sums_.sampled_changes += comparison.total.changed;
  for (std::size_t i = 0; i < kCandidates.size(); ++i) sums_.trials[i] += comparison.trials[i];
}

// The windows of one length lie end to end, so each length needs one snapshot and one comparison in k steps.
void Tally::advance_windows(const Snapshot& next) {
  for (Window& window : sums_.windows) {
    if (++window.length < window.stats.k) continue;
    window.stats.count += meter_.compare(window.start, next, Meter::Depth::counts).total;
    ++window.stats.samples;
    window = {window.stats, next};
  }
}

Estimates Tally::estimate(const Trial& anchor, std::uint64_t checkpoint_size) const {
  std::vector<EncodingEstimate> encodings;
  for (std::size_t i = 0; i < kCandidates.size(); ++i) {
    const Trial& sum = sums_.trials[i];
    encodings.push_back({std::string(kCandidates[i].name), kCandidates[i].options,
                         mean_cost(sum, sums_.sampled_steps),
                         ratio(8 * sum.compared_payload, sums_.sampled_changes)});
  }
  Estimates estimates = make_estimates(
      std::move(encodings), mean_cost(anchor, 1), {static_cast<double>(checkpoint_size)},
      1 - ratio(sums_.trials[0].dense_size, sums_.trials[0].size).value_or(0), options_.assumptions);
  estimates.sampled_steps = sums_.sampled_steps;
  return estimates;
}

Stats Tally::finish() {
  const Survey survey = meter_.survey(last_, options_.assumptions);
  Stats stats{.assumptions = options_.assumptions,
              .first_step = first_step_,
              .last_step = last_.step,
              .anchor_size = survey.anchor.size,
              .absorption = survey.absorption,
              .steps = std::move(steps_),
              .heat_map = heat_map_.finish(),
              .summed_steps = sums_.steps,
              .total = sums_.total,
              .total_delta_size = sums_.delta_size,
              .magnitudes = sums_.magnitudes};
  const std::vector<Item>& items = last_.checkpoint->layout().items();
  for (std::size_t i = 0; i < items.size(); ++i) stats.size += last_.items[i] ? items[i].size : 0;
  if (sums_.steps == 0) return stats;

  stats.windows.push_back({1, sums_.steps, sums_.total});
  for (const Window& window : sums_.windows) {
    if (window.stats.samples > 0) stats.windows.push_back(window.stats);
  }
  for (const auto& [key, count] : sums_.tensors)
    stats.tensors.push_back({std::get<0>(key), std::get<1>(key), std::get<2>(key), count});
  stats.estimates = estimate(survey.anchor, stats.size);
  stats.warnings = diagnose(stats, sums_.file_payloads);
  return stats;
}

}  // namespace pulsepack
