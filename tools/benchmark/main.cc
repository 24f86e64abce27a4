// The benchmark's command line. docs/benchmarks.md describes what it measures.
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "kernels/kernel_set.h"
#include "pulsepack/error.h"
#include "report.h"

namespace pulsepack::bench {
namespace {

int run(int argc, char** argv) {
  Settings settings;
  std::string instruction_set(kernels().name);
  std::vector<std::string> instruction_sets;
  for (const KernelSet& set : available_kernels()) instruction_sets.emplace_back(set.name);
  bool json = false;
  bool replay = false;

  CLI::App app("Measures pulsepack beside three common recipes, memory to memory.", "tools/bench");
  app.add_option("folder", settings.folder, "Holds two or more checkpoints, taken in numeric order")
      ->required();
  app.add_option("--threads", settings.threads, "Threads for every method (default 1)")
      ->check(CLI::Range(1, 1024));
  app.add_option("--repeats", settings.repeats, "Keep the best of this many runs (default 3)")
      ->check(CLI::Range(1, 1000));
  app.add_option("--last", settings.last, "Use only this many of the last checkpoints")
      ->check(CLI::Range(2, 1000000));
  app.add_option("--tile", settings.tiles, "Repeat each matrix this many times, to leave the cache")
      ->check(CLI::Range(1, 100000));
  app.add_option("--isa", instruction_set, "Instruction set (default: the first)")
      ->check(CLI::IsMember(instruction_sets));
  app.add_option("--cast", settings.cast, "Cast BF16 tensors first; FP8 is scaled for each tensor")
      ->check(CLI::IsMember({"F16", "F32", "F8_E4M3"}));
  app.add_flag("--replay", replay, "Instead, time all deltas in one pass against one by one");
  app.add_flag("--json", json, "Print one JSON object");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : static_cast<int>(ErrorClass::usage);
  }

  force_kernels(instruction_set);
  const auto print = [&](const auto& results) {
    json ? print_json(settings, results) : print_tables(settings, results);
  };
  replay ? print(measure_replay(settings)) : print(measure(settings));
  return 0;
}

}  // namespace
}  // namespace pulsepack::bench

int main(int argc, char** argv) {
  try {
    return pulsepack::bench::run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "bench: {}\n", error.what());
    const auto* known = dynamic_cast<const pulsepack::Error*>(&error);
    return known != nullptr ? static_cast<int>(known->error_class()) : 1;
  }
}
