#include <nlohmann/json.hpp>

#include "report/origin_json.h"
#include "report/report.h"
#include "report/wording.h"

namespace pulsepack::cli {
namespace {

Json figure_or_null(std::optional<double> figure) { return figure ? Json(*figure) : Json(); }

template <typename Entries, typename Convert>
Json list_json(const Entries& entries, Convert convert) {
  Json list = Json::array();
  for (const auto& entry : entries) list.push_back(convert(entry));
  return list;
}

Json with_count(Json json, const ChangeCount& count) {
  json["elements"] = count.elements;
  json["changed"] = count.changed;
  json["changed_share"] = figure_or_null(count.changed_share());
  json["sparsity"] = figure_or_null(count.sparsity());
  return json;
}

Json with_count_and_cost(Json json, const ChangeCount& count) {
  json = with_count(std::move(json), count);
  json["payload_size"] = count.payload_size;
  json["bits_per_change"] = figure_or_null(count.bits_per_change());
  return json;
}

Json step_stats_json(const StepStats& step) {
  return with_count_and_cost({{"step", number_of(step.step)},
                              {"base", number_of(step.base)},
                              {"spans_gap", step.spans_gap},
                              {"delta_size", step.delta_size},
                              {"new_elements", step.new_elements},
                              {"pruned_files", step.pruned_files}},
                             step.count);
}

Json window_json(const WindowStats& window) {
  return with_count({{"k", window.k}, {"samples", window.samples}}, window.count);
}

Json tensor_stats_json(const TensorStats& tensor) {
  return with_count_and_cost({{"name", tensor.name},
                              {"file", tensor.file.empty() ? Json() : Json(tensor.file)},
                              {"dtype", tensor.dtype}},
                             tensor.count);
}

Json magnitudes_json(const MagnitudeStats& magnitudes) {
  const auto convert = [](const auto& entry) {
    return with_count({{"exponent", entry.first}}, entry.second);
  };
  return {{"by_exponent", list_json(magnitudes.by_exponent, convert)},
          {"zero", with_count({}, magnitudes.zero)},
          {"non_finite", with_count({}, magnitudes.non_finite)}};
}

Json threshold_json(const Absorption::Threshold& threshold) {
  return {{"threshold", threshold.magnitude},
          {"weights_above", threshold.weights_above},
          {"share", figure_or_null(threshold.share)}};
}

Json encoding_estimate_json(const EncodingEstimate& encoding) {
  return {{"name", encoding.name},
          {"flags", flags_text(encoding)},
          {"size", encoding.cost.size},
          {"bits_per_change", figure_or_null(encoding.bits_per_change)},
          {"encode_seconds", encoding.cost.encode_seconds},
          {"decode_seconds", encoding.cost.decode_seconds},
          {"sync_seconds", encoding.sync_seconds},
          {"utilisation", encoding.utilisation}};
}

Json anchor_estimate_json(const AnchorEstimate& anchor) {
  return {{"interval", anchor.interval},
          {"stored_size_per_step", anchor.stored_size_per_step},
          {"mean_cold_start_size", anchor.mean_cold_start_size},
          {"mean_cold_start_seconds", anchor.mean_cold_start_seconds},
          {"worst_cold_start_seconds", anchor.worst_cold_start_seconds}};
}

Json estimates_json(const Estimates& estimates) {
  return {{"sampled_steps", estimates.sampled_steps},
          {"best_encoding", estimates.encodings[estimates.best].name},
          {"encodings", list_json(estimates.encodings, encoding_estimate_json)},
          {"anchor_intervals", list_json(estimates.anchor_intervals, anchor_estimate_json)}};
}

Json usage_part_json(const Usage::Part& part) {
  return {{"kind", part.kind}, {"raw_size", part.raw_size}, {"stored_size", part.stored_size}};
}

Json usage_json(const Usage& usage) {
  return {{"parts", list_json(usage.parts, usage_part_json)},
          {"raw_size", usage.total.raw_size},
          {"stored_size", usage.total.stored_size},
          {"raw_monthly_cost", usage.raw_monthly_cost},
          {"stored_monthly_cost", usage.stored_monthly_cost},
          {"origin", origin_json(usage.origin)},
          {"borrowed_size", usage.borrowed_size}};
}

Json warning_json(const StatsWarning& warning) {
  return {{"cause", warning.cause}, {"message", warning_text(warning)}};
}

}  // namespace

Json stats_json(const Stats& stats) {
  const Assumptions& assumed = stats.assumptions;
  Json json = {{"first_step", number_of(stats.first_step)},
               {"last_step", number_of(stats.last_step)},
               {"size", stats.size},
               {"anchor_size", stats.anchor_size}};
  json["assumptions"] = {{"lr", assumed.learning_rate},
                         {"beta1", assumed.beta1},
                         {"beta2", assumed.beta2},
                         {"bits_per_second", assumed.bits_per_second},
                         {"step_seconds", assumed.step_seconds}};
  json["total"] = with_count_and_cost({{"steps", stats.summed_steps}, {"delta_size", stats.total_delta_size}},
                                      stats.total);
  json["warnings"] = list_json(stats.warnings, warning_json);
  json["absorption"] = {{"weights", stats.absorption.weights},
                        {"typical", threshold_json(stats.absorption.typical)},
                        {"worst_case", threshold_json(stats.absorption.worst_case)}};
  json["estimates"] = stats.estimates ? estimates_json(*stats.estimates) : Json();
  json["usage"] = stats.usage ? usage_json(*stats.usage) : Json();
  json["magnitudes"] = magnitudes_json(stats.magnitudes);
  json["windows"] = list_json(stats.windows, window_json);
  json["tensors"] = list_json(stats.tensors, tensor_stats_json);
  json["steps"] = list_json(stats.steps, step_stats_json);
  return json;
}

}  // namespace pulsepack::cli
