#include "stats/heat_map.h"

#include <algorithm>

namespace pulsepack {
namespace {

constexpr std::uint64_t kMostHeatColumns = 100;
constexpr std::size_t kMostLayers = 1000;
constexpr std::string_view kDigits = "0123456789";

// Takes a run of digits, or else one character, off the front.
std::string_view take_token(std::string_view& text) {
  const std::string_view token = text.substr(0, std::max<std::size_t>(text.find_first_not_of(kDigits), 1));
  text.remove_prefix(token.size());
  return token;
}

}  // namespace

std::string_view layer_of(std::string_view tensor_name) {
  for (std::size_t start = 0; start < tensor_name.size();) {
    const std::size_t end = std::min(tensor_name.find('.', start), tensor_name.size());
    if (end > start && tensor_name.find_first_not_of(kDigits, start) >= end)
      return tensor_name.substr(0, end);
    start = end + 1;
  }
  return tensor_name.substr(0, tensor_name.rfind('.'));
}

bool natural_less(std::string_view left, std::string_view right) {
  while (!left.empty() && !right.empty()) {
    const std::string_view a = take_token(left);
    const std::string_view b = take_token(right);
    if (a == b) continue;
    const bool numbers = kDigits.find(a[0]) < kDigits.size() && kDigits.find(b[0]) < kDigits.size();
    return numbers && a.size() != b.size() ? a.size() < b.size() : a < b;
  }
  return !right.empty();
}

HeatMapBuilder::HeatMapBuilder(std::uint64_t step_count)
    : step_count_(step_count), columns_(std::min(step_count, kMostHeatColumns)) {}

void HeatMapBuilder::add(const Snapshot& target, const Comparison& comparison) {
  const std::size_t column = added_++ * columns_.size() / step_count_;
  columns_[column] = target.step;
  const std::vector<TensorEntry>& tensors = target.checkpoint->layout().tensors();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (comparison.items[i].elements == 0) continue;
    const std::string_view name = layer_of(tensors[i].name);
    auto layer = layers_.find(name);
    if (layer == layers_.end()) {
      const std::string key(layers_.size() < kMostLayers ? name : "(other layers)");
      layer = layers_.try_emplace(key, columns_.size()).first;
    }
    layer->second[column] += comparison.items[i];
  }
}

HeatMap HeatMapBuilder::finish() const {
  HeatMap map{columns_};
  for (const auto& [name, cells] : layers_) map.layers.push_back({name, cells});
  std::ranges::sort(map.layers, natural_less, &HeatMap::Layer::name);
  return map;
}

}  // namespace pulsepack
