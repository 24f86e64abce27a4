#include "base/thread_pool.h"

#include <atomic>
#include <numeric>

#include "base/fail.h"
#include "support/helpers.h"

namespace pulsepack::test {
namespace {

TEST(ThreadPool, ConsumesEveryResultInOrder) {
  for (const unsigned threads : {1U, 2U, 7U}) {
    ThreadPool pool(threads);
    for (const std::uint64_t count : {0, 1, 3, 1000}) {
      std::vector<std::uint64_t> slots(pool.window());
      std::vector<std::uint64_t> seen;
      pool.for_each_ordered(
          count, [&](unsigned, std::uint64_t i) { slots[i % slots.size()] = i; },
          [&](std::uint64_t i) { seen.push_back(slots[i % slots.size()]); });
      std::vector<std::uint64_t> expected(count);
      std::iota(expected.begin(), expected.end(), 0);
      EXPECT_EQ(seen, expected);
    }
  }
}

TEST(ThreadPool, ThrowsTheEarliestErrorAndStaysUsable) {
  ThreadPool pool(4);
  const auto fail_from_ten = [](unsigned, std::uint64_t i) {
    if (i >= 10) fail(ErrorClass::io, "at {}.", i);
  };
  EXPECT_ERROR(io, "at 10.", pool.for_each(1000, fail_from_ten));
  EXPECT_ERROR(io, "at 10.",
               pool.for_each_ordered(
                   1000, [](unsigned, std::uint64_t) {}, [&](std::uint64_t i) { fail_from_ten(0, i); }));
  std::atomic<std::uint64_t> sum = 0;
  pool.for_each(101, [&](unsigned, std::uint64_t i) { sum += i; });
  EXPECT_EQ(sum, 5050);
}

}  // namespace
}  // namespace pulsepack::test
