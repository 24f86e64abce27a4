// The part of tools/bench-scale that works in memory. It prints a JSON object for each method.
#include <fmt/core.h>

#include <iostream>

#include "base/huge_pages.h"
#include "pulsepack/error.h"
#include "step.h"

namespace pulsepack::bench {
namespace {

std::string json_of(const Cost& cost) {
  return fmt::format(R"({{"seconds": {}, "cpu_seconds": {}, "bytes": {}, "peak_memory": {}}})", cost.seconds,
                     cost.cpu_seconds, cost.bytes, cost.peak_memory);
}

void print_row(std::string_view method, const Cost& send, const Cost& receive, std::string_view more = "") {
  fmt::print("{{\"method\": \"{}\", \"send\": {}, \"receive\": {}{}}}\n", method, json_of(send),
             json_of(receive), more);
}

void race_baselines(const Scene& scene, std::uint64_t sample_size) {
  const std::shared_ptr<std::uint8_t> memory = allocate_bytes(scene.model.size());
  const MutableByteView weights(memory.get(), scene.model.size());
  const auto race = [&](std::string_view method, Recipe recipe) {
    const Cost send = send_with_recipe(scene, recipe, weights);
    print_row(method, send, receive_with_recipe(scene, recipe, weights));
  };
  race("XOR + zstd-1 + XXH3", Recipe::xor_bytes);
  race("16-bit gaps + XORed values + zstd-1 + XXH3", Recipe::xor_sparse);
  race("gaps + new values + zstd-1 + flat SHA-256", Recipe::paper);
  const MutableByteView sample = weights.first(std::min(weights.size(), sample_size));
  const Cost send = send_bytes(scene, sample.size());
  print_row("full copy", send, receive_bytes(scene, sample), R"(, "sample": true)");
}

void measure_pulsepack(const Scene& scene, std::string_view method, DigestScheme digest, Encoding encoding,
                       bool also_as_patches) {
  const Cost send = send_with_pulsepack(scene, digest, encoding);
  // Allocated as the publisher's copy was, now that that is gone.
  const std::shared_ptr<std::uint8_t> memory = allocate_bytes(scene.model.size());
  const MutableByteView weights(memory.get(), scene.model.size());
  print_row(method, send,
            receive_with_pulsepack(scene, weights, [](FollowerUpdate& update) { update.commit(); }));
  if (!also_as_patches) return;
  const TensorViews tensors = scene.model.views_of(weights);
  std::int64_t highest = 0;
  const Cost receive = receive_with_pulsepack(
      scene, weights, [&](FollowerUpdate& update) { highest = write_patches(update, tensors); });
  print_row("pulsepack, as patches", send, receive, fmt::format(R"(, "highest_index": {})", highest));
}

void measure_step(Scene& scene, const std::string& location, std::uint64_t sample_size) {
  measure_pulsepack(scene, "pulsepack", DigestScheme::sha256, Encoding::automatic, sample_size == 0);
  if (sample_size == 0) return;
  scene.store = std::make_shared<MeteredStore>(location + "-xxh3");
  measure_pulsepack(scene, "pulsepack xxh3", DigestScheme::xxh3, Encoding::automatic, false);
  scene.store = std::make_shared<MeteredStore>(location + "-fast");
  measure_pulsepack(scene, "pulsepack xxh3, fast", DigestScheme::xxh3, Encoding::fast, false);
  race_baselines(scene, sample_size);
}

}  // namespace
}  // namespace pulsepack::bench

int main(int argc, char** argv) {
  using namespace pulsepack;
  using namespace pulsepack::bench;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 6) {
    fmt::print(
        stderr,
        "usage: pulsepack-scale BEFORE AFTER STORE THREADS REPEATS SAMPLE < TENSORS\n"
        "tools/bench-scale runs this. SAMPLE is how many bytes of a full copy to time; with 0, patches "
        "take the place of the baselines.\n");
    return static_cast<int>(ErrorClass::usage);
  }
  try {
    const auto number = [&](std::size_t i) { return static_cast<unsigned>(std::stoul(arguments[i])); };
    Scene scene{Model(std::cin),
                Stream(arguments[0]),
                Stream(arguments[1]),
                std::make_shared<MeteredStore>(arguments[2]),
                Runtime{.threads = number(3)},
                number(4)};
    measure_step(scene, arguments[2], std::stoull(arguments[5]));
  } catch (const std::exception& error) {
    fmt::print(stderr, "pulsepack-scale: {}\n", error.what());
    return 1;
  }
}
