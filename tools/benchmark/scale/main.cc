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

void race_baselines(const Scene& scene, MutableByteView weights, std::uint64_t sample_size) {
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

void measure_step(const Scene& scene, std::uint64_t sample_size) {
  const Cost send = send_with_pulsepack(scene);
  // Allocated as the publisher's copy was, now that that is gone.
  const std::shared_ptr<std::uint8_t> memory = allocate_bytes(scene.model.size());
  const MutableByteView weights(memory.get(), scene.model.size());
  const Finish commit = [](FollowerUpdate& update) { update.commit(); };
  print_row("pulsepack", send, receive_with_pulsepack(scene, Verification::digest, weights, commit));
  if (sample_size != 0) {
    print_row("pulsepack, verify checksum", send,
              receive_with_pulsepack(scene, Verification::checksum, weights, commit));
    return race_baselines(scene, weights, sample_size);
  }
  const TensorViews tensors = scene.model.views_of(weights);
  std::int64_t highest = 0;
  const Cost receive =
      receive_with_pulsepack(scene, Verification::digest, weights,
                             [&](FollowerUpdate& update) { highest = write_patches(update, tensors); });
  print_row("pulsepack, as patches", send, receive, fmt::format(R"(, "highest_index": {})", highest));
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
    measure_step({Model(std::cin), Stream(arguments[0]), Stream(arguments[1]),
                  std::make_shared<MeteredStore>(arguments[2]), Runtime{.threads = number(3)}, number(4)},
                 std::stoull(arguments[5]));
  } catch (const std::exception& error) {
    fmt::print(stderr, "pulsepack-scale: {}\n", error.what());
    return 1;
  }
}
