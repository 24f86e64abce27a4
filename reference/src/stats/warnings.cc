// Says why a run is hardly sparse, if it is.
#include <fmt/core.h>

#include "base/text.h"
#include "checkpoint/file_names.h"
#include "checkpoint/pattern.h"
#include "stats/tally.h"

namespace pulsepack {
namespace {

constexpr double kHardlySparse = 0.2;  // the share of elements that change in a step
constexpr double kCostly = 0.1;        // bytes in a step, as a share of an anchor's

// `name` is a file's path, or includes a tensor's name.
bool names_optimizer_state(const std::string& name) {
  static const Pattern adam_state("(?i)exp_avg|momentum|adam");
  return classify_file(name).has_optimizer_state || adam_state.is_in(name);
}

// The tensors or files that one warning blames.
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
    if (names_optimizer_state(tensor.name + '/' + tensor.file)) {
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
  const auto blame = [&](const Culprits& culprits, const char* cause, const char* what) {
    if (ratio(culprits.payload_size, stats.summed_steps * stats.anchor_size) <= kCostly) return;
    warnings.push_back(
        {cause, fmt::format("the run is hardly sparse: {:.0f}% of each delta is {}, such as {}",
                            100 * ratio(culprits.payload_size, stats.total_delta_size).value_or(0), what,
                            quote(culprits.largest))});
  };
  blame(optimizer, "optimizer_state", "likely optimizer state");
  blame(opaque, "opaque_files", "files other than safetensors");
  return warnings;
}

}  // namespace pulsepack
