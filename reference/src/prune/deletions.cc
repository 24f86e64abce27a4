// Says what a prune dropped.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "pulsepack/prune.h"

namespace pulsepack {
namespace {

// "6 steps: 1-4, 6, 8"
std::string list_steps(const std::vector<Step>& steps, std::string_view noun = "step") {
  std::string text = fmt::format("{} {}{}: ", steps.size(), noun, steps.size() == 1 ? "" : "s");
  for (std::size_t first = 0, last = 0; first < steps.size(); first = ++last) {
    while (last + 1 < steps.size() && number_of(steps[last + 1]) == number_of(steps[last]) + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", number_of(steps[first]));
    if (last != first) text += fmt::format("-{}", number_of(steps[last]));
  }
  return text;
}

std::string list_paths(const std::vector<DroppedFiles>& dropped) {
  constexpr std::size_t kMostPaths = 8;
  std::set<std::string> paths;
  for (const DroppedFiles& files : dropped) paths.insert(files.paths.begin(), files.paths.end());
  return list_some(std::vector(paths.begin(), paths.end()), kMostPaths);
}

}  // namespace

std::vector<std::string> list_deletions(const Pruned& pruned) {
  std::multiset<Step> live(pruned.dropped_steps.begin(), pruned.dropped_steps.end());
  for (const Step step : pruned.dropped_abandoned_steps) live.extract(step);
  std::vector<std::string> phrases;
  if (!live.empty()) phrases.push_back(list_steps({live.begin(), live.end()}));
  if (!pruned.dropped_abandoned_steps.empty())
    phrases.push_back(list_steps(pruned.dropped_abandoned_steps, "abandoned step"));
  if (pruned.dropped_anchors != 0)
    phrases.push_back(
        fmt::format("{} anchor{}", pruned.dropped_anchors, pruned.dropped_anchors == 1 ? "" : "s"));
  if (!pruned.trimmed_steps.empty())
    phrases.push_back(fmt::format("files from {} ({})", list_steps(pruned.trimmed_steps),
                                  list_paths(pruned.dropped_files)));
  return phrases;
}

std::string describe_deletions(const Pruned& pruned) {
  const std::vector<std::string> phrases = list_deletions(pruned);
  return phrases.empty() ? "" : fmt::format("pruning dropped {}", fmt::join(phrases, "; "));
}

}  // namespace pulsepack
