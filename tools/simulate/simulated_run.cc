#include "simulated_run.h"

#include <fmt/core.h>

#include <cmath>

#include "base/bytes.h"
#include "checkpoint/safetensors.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kVocabulary = 4096;
constexpr std::uint64_t kHidden = 256;
constexpr std::uint64_t kIntermediate = 768;
constexpr unsigned kLayers = 4;

constexpr float kLearningRate = 1e-6F;
constexpr float kBeta1 = 0.9F;
constexpr float kBeta2 = 0.999F;
constexpr float kEpsilon = 1e-8F;

// Standard deviations. A gradient is mostly the noise of its batch, around a mean that lasts.
constexpr float kWeightScale = 0.02F;
constexpr float kBatchNoise = 1e-4F;
constexpr float kMeanGradient = 0.3F * kBatchNoise;

// Rounds to the nearest, and ties to even.
std::uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

std::vector<TensorEntry> transformer_tensors() {
  std::vector<TensorEntry> tensors;
  const auto add = [&](const std::string& name, const std::vector<std::uint64_t>& shape) {
    std::uint64_t size = sizeof(std::uint16_t);
    for (const std::uint64_t dimension : shape) size *= dimension;
    tensors.push_back({.name = "model." + name + ".weight", .dtype = "BF16", .shape = shape, .size = size});
  };
  add("embed_tokens", {kVocabulary, kHidden});
  add("norm", {kHidden});
  for (unsigned layer = 0; layer < kLayers; ++layer) {
    const std::string prefix = fmt::format("layers.{}.", layer);
    for (const char part : {'q', 'k', 'v', 'o'})
      add(prefix + "self_attn." + part + "_proj", {kHidden, kHidden});
    add(prefix + "mlp.gate_proj", {kIntermediate, kHidden});
    add(prefix + "mlp.up_proj", {kIntermediate, kHidden});
    add(prefix + "mlp.down_proj", {kHidden, kIntermediate});
    add(prefix + "input_layernorm", {kHidden});
    add(prefix + "post_attention_layernorm", {kHidden});
  }
  place_tensors(tensors);
  return tensors;
}

}  // namespace

// The moments start where a long run would have left them, so Adam needs no warm-up or bias correction.
SimulatedRun::SimulatedRun() : tensors_(transformer_tensors()) {
  const float settled_noise = kBatchNoise * std::sqrt((1 - kBeta1) / (1 + kBeta1));
  for (const TensorEntry& tensor : tensors_) {
    const float centre = tensor.shape.size() == 1 ? 1 : 0;  // the gains of a norm lie near 1
    for (std::uint64_t i = 0; i < tensor.size / sizeof(std::uint16_t); ++i) {
      const float mean = kMeanGradient * noise();
      weights_.push_back({centre + kWeightScale * noise(), mean, mean + settled_noise * noise(),
                          mean * mean + kBatchNoise * kBatchNoise});
    }
  }
}

// Nearly normal, with variance 1: three uniform draws of 21 bits, summed. Unlike std::normal_distribution
// it is the same in every standard library.
float SimulatedRun::noise() {
  constexpr std::uint64_t kMask = (1 << 21) - 1;
  const std::uint64_t bits = random_();
  const auto sum = static_cast<std::int32_t>((bits & kMask) + (bits >> 21 & kMask) + (bits >> 42 & kMask));
  return static_cast<float>(sum) * (2.0F / kMask) - 3;
}

std::uint64_t SimulatedRun::step() {
  std::uint64_t changed = 0;
  for (Weight& weight : weights_) {
    const std::uint16_t before = to_bf16(weight.master);
    const float gradient = weight.mean_gradient + kBatchNoise * noise();
    weight.first_moment = kBeta1 * weight.first_moment + (1 - kBeta1) * gradient;
    weight.second_moment = kBeta2 * weight.second_moment + (1 - kBeta2) * gradient * gradient;
    weight.master -= kLearningRate * weight.first_moment / (std::sqrt(weight.second_moment) + kEpsilon);
    changed += to_bf16(weight.master) != before ? 1 : 0;
  }
  return changed;
}

void SimulatedRun::save(const fs::path& directory) const {
  Bytes model = safetensors_header(tensors_, {{"format", "pt"}});
  const std::size_t start = model.size();
  model.resize(start + weights_.size() * sizeof(std::uint16_t));
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    store_le(&model[start + i * sizeof(std::uint16_t)], to_bf16(weights_[i].master));
  }
  const std::string config = fmt::format(R"({{
  "model_type": "simulated",
  "hidden_size": {},
  "intermediate_size": {},
  "num_hidden_layers": {},
  "vocab_size": {},
  "torch_dtype": "bfloat16"
}}
)",
                                         kHidden, kIntermediate, kLayers, kVocabulary);
  make_directories(directory);
  File::create(directory / "model.safetensors").write_at(0, model);
  File::create(directory / "config.json").write_at(0, bytes_of(config));
}

}  // namespace pulsepack
