#include "damage_report.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack::cli {
namespace {

// "steps 2 10-4999 12(abandoned)"
std::string list_lost_steps(const std::vector<LostStep>& steps) {
  const auto continues = [&](std::size_t i) {
    return i > 0 && i < steps.size() && number_of(steps[i].step) == number_of(steps[i - 1].step) + 1 &&
           steps[i].abandoned == steps[i - 1].abandoned;
  };
  std::string text = steps.size() == 1 ? "step" : "steps";
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (continues(i) && continues(i + 1)) continue;
    text += fmt::format("{}{}{}", continues(i) ? '-' : ' ', number_of(steps[i].step),
                        steps[i].abandoned && !continues(i + 1) ? "(abandoned)" : "");
  }
  return text;
}

}  // namespace

void report_damage(Console& console, Json& json, std::string text, const Damage& damage,
                   std::string_view advice) {
  json["faults"] = json["lost_steps"] = json["lost_ranges"] = Json::array();
  for (const Fault& fault : damage.faults) {
    json["faults"].push_back(
        {{"object", fault.object}, {"error", name_of(fault.error_class)}, {"message", fault.message}});
    text += fmt::format("\nbad: {}", fault.message);
  }
  for (const LostRange& range : damage.lost_ranges) {
    json["lost_ranges"].push_back(
        {{"lowest", number_of(range.lowest)}, {"highest", number_of(range.highest)}});
    text += fmt::format("\nlost: the steps of a chain page, between {} and {}", number_of(range.lowest),
                        number_of(range.highest));
  }
  for (const LostStep& lost : damage.lost_steps) {
    json["lost_steps"].push_back(
        {{"step", number_of(lost.step)}, {"manifest", lost.manifest.hex()}, {"abandoned", lost.abandoned}});
  }
  if (!damage.lost_steps.empty()) text += "\nlost: " + list_lost_steps(damage.lost_steps);
  if (damage.empty()) {
    console.summary(json, text);
    return;
  }
  console.result(json, text);
  fail(damage.error_class(), damage.hints(), "{}, and {}{} lost; {}",
       count_of(damage.faults.size(), "bad object"), damage.lost_ranges.empty() ? "" : "more than ",
       count_of(damage.lost_steps.size(), "step"), advice);
}

}  // namespace pulsepack::cli
