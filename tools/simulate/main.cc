// Writes the checkpoints of a simulated training run, for the demo.
#include <fmt/core.h>

#include <charconv>

#include "pulsepack/error.h"
#include "simulated_run.h"

namespace pulsepack {
namespace {

constexpr unsigned kMostSteps = 999;

std::optional<unsigned> parse_steps(std::string_view text) {
  unsigned steps = 0;
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, steps);
  if (result.ec != std::errc() || result.ptr != end || steps > kMostSteps) return std::nullopt;
  return steps;
}

void simulate(const fs::path& directory, unsigned steps) {
  SimulatedRun run;
  run.save(directory / "step-000");
  fmt::print("step-000  {} simulated BF16 weights\n", run.weight_count());
  for (unsigned step = 1; step <= steps; ++step) {
    const std::uint64_t changed = run.step();
    const std::string name = fmt::format("step-{:03}", step);
    run.save(directory / name);
    fmt::print("{}  {} weights changed ({:.2f}%)\n", name, changed,
               100 * static_cast<double>(changed) / static_cast<double>(run.weight_count()));
  }
}

}  // namespace
}  // namespace pulsepack

int main(int argc, char** argv) {
  using namespace pulsepack;
  const std::optional<unsigned> steps = argc == 3 ? parse_steps(argv[2]) : std::nullopt;
  if (!steps) {
    fmt::print(
        stderr,
        "usage: pulsepack-simulate OUT_DIR STEPS\n"
        "Simulates STEPS steps of Adam, at most {}, and saves OUT_DIR/step-000 and each step after it.\n",
        kMostSteps);
    return static_cast<int>(ErrorClass::usage);
  }
  try {
    simulate(argv[1], *steps);
  } catch (const Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return static_cast<int>(error.error_class());
  }
}
