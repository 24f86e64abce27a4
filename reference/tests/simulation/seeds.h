// Runs a simulation with many seeds, or with the one in PULSEPACK_SIMULATION_SEED.
#pragma once

#include <fmt/format.h>

#include "contents.h"

namespace pulsepack::test {

// Each of `events` has to turn up in some seed's trace.
template <typename World>
void run_seeds(std::uint64_t count, std::initializer_list<const char*> events) {
  const Contents contents;
  if (const char* seed = std::getenv("PULSEPACK_SIMULATION_SEED")) {
    fmt::print("{}", World(contents, std::stoull(seed)).run());
    return;
  }
  std::string traces;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(fmt::format("replay with PULSEPACK_SIMULATION_SEED={}", seed));
    EXPECT_NO_THROW(traces += World(contents, seed).run());
    ASSERT_FALSE(testing::Test::HasFailure());
  }
  for (const char* event : events) EXPECT_NE(traces.find(event), std::string::npos) << event;
}

}  // namespace pulsepack::test
