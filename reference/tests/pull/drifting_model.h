// A simulated model whose weights change a little at each step.
#pragma once

#include <random>

#include "pulsepack/publish.h"
#include "support/helpers.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {

inline Bytes text_bytes(std::string_view text) { return {text.begin(), text.end()}; }

inline Tree merged(Tree tree, const Tree& more) {
  tree.insert(more.begin(), more.end());
  return tree;
}

struct DriftingModel {
  std::vector<TestTensor> tensors;
  std::mt19937_64 random{7};

  explicit DriftingModel(std::uint64_t elements, unsigned count = 4) {
    for (unsigned i = 0; i < count; ++i)
      tensors.push_back({fmt::format("w{}", i), "BF16", {elements}, random_bytes(2 * elements, i)});
  }

  // Changes 1% of the elements of each tensor.
  DriftingModel& drift() {
    for (TestTensor& tensor : tensors) {
      const std::size_t elements = tensor.data.size() / 2;
      for (std::size_t i = 0; i <= elements / 100; ++i) ++tensor.data[2 * (random() % elements)];
    }
    return *this;
  }

  Tree one_file() const {
    return {{"model.safetensors", safetensors_file(tensors)}, {"config.json", text_bytes("{}")}};
  }

  Tree two_shards() const {
    const auto middle = tensors.begin() + std::ssize(tensors) / 2;
    return {{"a.safetensors", safetensors_file({tensors.begin(), middle})},
            {"b.safetensors", safetensors_file({middle, tensors.end()})},
            {"model.safetensors.index.json",
             text_bytes(R"({"weight_map":{"w0":"a.safetensors","w3":"b.safetensors"}})")},
            {"config.json", text_bytes("{}")}};
  }
};

inline Published publish_tree(const std::shared_ptr<Store>& store, std::uint64_t step, const Tree& tree,
                              const PublisherOptions& options = {}, bool rewind = false) {
  const TempDir checkpoint;
  write_tree(checkpoint.path(), tree);
  // Files that were written a moment ago make the publisher wait for the clock to tick.
  for (const auto& entry : fs::recursive_directory_iterator(checkpoint.path()))
    fs::last_write_time(entry, fs::file_time_type::clock::now() - std::chrono::hours(1));
  return Publisher(store, options).publish(checkpoint.path(), {.step = Step{step}, .rewind = rewind});
}

}  // namespace pulsepack::test
