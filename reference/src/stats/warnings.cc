#include "stats/warnings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "stats/elements.h"

namespace pulsepack {
namespace {

constexpr double kHardlySparse = 0.2;  // the share of elements that change in a step
constexpr double kCostly = 0.1;        // bytes in a step, as a share of an anchor's

bool names_optimizer_state(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  constexpr auto kHints = std::to_array<std::string_view>({"optim", "exp_avg", "momentum", "adam"});
  return std::ranges::any_of(kHints, [&](std::string_view hint) { return name.find(hint) != name.npos; });
}

// Tensors or files that are in a delta for one reason.
struct Culprits {
  std::uint64_t payload_size = 0;
  std::uint64_t largest_size = 0;
  std::string largest;

  void add(const std::string& name, std::uint64_t size) {
    payload_size += size;
    if (size <= largest_size) return;
    largest_size = size;
    largest = name;
  }
};

StatsWarning blame_weights(const ChangeCount& weights, std::uint64_t wide_changes) {
  const std::string finding = fmt::format("the run is hardly sparse: {:.1f}% of the weights change in a step",
                                          100 * weights.changed_share().value_or(0));
  if (wide_changes > weights.changed / 2) {
    return {"fp32_weights", finding +
                                ". The likely cause is FP32 or wider weights, which keep even the smallest "
                                "update; publish the BF16 weights that inference uses"};
  }
  return {"high_learning_rate",
          finding +
              ". The likely cause is a high learning rate, or many optimizer steps between checkpoints; BF16 "
              "absorbs only updates below about |w|/256"};
}

}  // namespace

std::vector<StatsWarning> diagnose(const Stats& stats,
                                   const std::map<std::string, std::uint64_t>& file_payloads) {
  ChangeCount weights;
  std::uint64_t wide_changes = 0;
  Culprits optimizer;
  Culprits opaque;
  for (const TensorStats& tensor : stats.tensors) {
    if (names_optimizer_state(tensor.file + '/' + tensor.name)) {
      optimizer.add(tensor.name, tensor.count.payload_size);
      continue;
    }
    weights += tensor.count;
    if (tensor.dtype == "F32" || tensor.dtype == "F64") wide_changes += tensor.count.changed;
  }
  for (const auto& [path, size] : file_payloads)
    (names_optimizer_state(path) ? optimizer : opaque).add(path, size);

  std::vector<StatsWarning> warnings;
  if (weights.changed_share() > kHardlySparse) warnings.push_back(blame_weights(weights, wide_changes));
  const auto blame = [&](const Culprits& culprits, const char* cause, const char* what, const char* advice) {
    if (ratio(culprits.payload_size, stats.summed_steps * stats.anchor_size) <= kCostly) return;
    warnings.push_back(
        {cause, fmt::format("the run is hardly sparse: {:.0f}% of each delta is {}, such as {}; {}",
                            100 * ratio(culprits.payload_size, stats.total_delta_size).value_or(0), what,
                            quote(culprits.largest), advice)});
  };
  blame(optimizer, "optimizer_state", "likely optimizer state",
        "leave it out with `publish --exclude`, or keep it for fewer steps with `prune`");
  blame(opaque, "opaque_files", "files other than safetensors",
        "save weights as BF16 safetensors, and leave out what readers do not need with `publish --exclude`");
  return warnings;
}

}  // namespace pulsepack
