#include "runs/fixture.h"

#include <random>

namespace pulsepack::test {

Tree small_checkpoint(unsigned version, std::size_t elements, unsigned variant) {
  Bytes weights = random_bytes(2 * elements, 1);
  for (unsigned i = 1; i <= version; ++i) {
    std::mt19937_64 generator(i + (i == version ? 1000 * variant : 0));
    for (std::size_t n = 0; n <= elements / 100; ++n) ++weights[generator() % elements * 2];
  }
  return {{"a.safetensors", safetensors_file({{"w", "BF16", {elements}, weights}})},
          {"b.safetensors", safetensors_file({{"frozen", "F32", {500}, random_bytes(2000, 2)}})},
          {"config.json", {'{', '}'}}};
}

fs::path TestRun::save(const Tree& tree) {
  fs::path path = new_path();
  write_tree(path, tree);
  // Otherwise each read would wait for the file system's clock to tick.
  for (const auto& entry : fs::recursive_directory_iterator(path)) {
    fs::last_write_time(entry, fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
  return path;
}

Published TestRun::publish(std::uint64_t step, const Tree& tree, StepOptions step_options) {
  step_options.step = Step{step};
  return Publisher(store, options, runtime).publish(save(tree), step_options);
}

Tree TestRun::restored(std::optional<std::uint64_t> step, RestoreOptions restore_options) {
  if (step) restore_options.step.step = Step{*step};
  const fs::path out = new_path();
  restore(*store, out, restore_options, runtime);
  return read_tree(out);
}

}  // namespace pulsepack::test
