#include "codec/position_coder.h"

#include <numeric>
#include <utility>

namespace pulsepack {
namespace {

// The base-2 logarithm of the mean gap, rounded down.
unsigned typical_rice_order(std::size_t listed, std::size_t universe) {
  if (listed == 0) return 0;
  return static_cast<unsigned>(std::bit_width((universe - listed) / listed / 2));
}

std::uint64_t gap_list_bits(ConstIndexList indexes, unsigned order) {
  std::uint32_t zeros = indexes[0] >> order;
  for (std::size_t i = 1; i < indexes.size(); ++i) zeros += (indexes[i] - indexes[i - 1] - 1) >> order;
  return zeros + indexes.size() * (order + 1);
}

// Advances `next`, the lowest index that may follow, past the index that it returns.
std::uint32_t take_index(StreamReader& from, unsigned order, std::uint32_t limit, std::uint32_t& next) {
  const std::uint64_t index = next + from.take_rice(order);
  if (index >= limit) fail(ErrorClass::malformed, "a gap list reaches past its limit");
  next = static_cast<std::uint32_t>(index) + 1;
  return next - 1;
}

}  // namespace

unsigned best_rice_order(ConstIndexList indexes) {
  // The size is convex in the order, and its minimum is within one of the typical order.
  const unsigned typical = typical_rice_order(indexes.size(), indexes.back() + 1);
  const std::uint64_t bits = gap_list_bits(indexes, typical);
  if (gap_list_bits(indexes, typical + 1) < bits) return typical + 1;
  return typical > 0 && gap_list_bits(indexes, typical - 1) < bits ? typical - 1 : typical;
}

void put_gap_list(StreamWriter& to, ConstIndexList indexes, unsigned order) {
  std::uint32_t next = 0;
  const auto gap_to = [&](std::uint32_t index) { return index - std::exchange(next, index + 1); };
  for (; indexes.size() >= 4; indexes = indexes.subspan(4))
    to.put_four_rice({gap_to(indexes[0]), gap_to(indexes[1]), gap_to(indexes[2]), gap_to(indexes[3])}, order);
  for (const std::uint32_t index : indexes) to.put_rice(gap_to(index), order);
}

void take_gap_list(StreamReader& from, unsigned order, std::uint32_t limit, IndexList indexes) {
  std::uint64_t next = 0;
  from.take_rice_list(order, indexes.size(), [&](std::size_t i, std::uint64_t gap) {
    indexes[i] = static_cast<std::uint32_t>(next + gap);
    next += gap + 1;
  });
  // The streams are too short for the sum to wrap.
  if (next > limit) fail(ErrorClass::malformed, "a gap list reaches past its limit");
}

void put_subset(StreamWriter& to, ConstIndexList members, std::uint32_t universe) {
  if (2 * members.size() <= universe) {
    return put_gap_list(to, members, typical_rice_order(members.size(), universe));
  }
  const unsigned order = typical_rice_order(universe - members.size(), universe);
  std::uint32_t run = 0;  // members since the last index that is not one
  std::uint32_t next = 0;
  const auto put_others_before = [&](std::uint32_t end) {
    for (; next < end; ++next, run = 0) to.put_rice(run, order);
  };
  for (const std::uint32_t member : members) {
    put_others_before(member);
    ++next;
    ++run;
  }
  put_others_before(universe);
}

void take_subset(StreamReader& from, std::uint32_t universe, IndexList members) {
  if (2 * members.size() <= universe) {
    return take_gap_list(from, typical_rice_order(members.size(), universe), universe, members);
  }
  const auto others = static_cast<std::uint32_t>(universe - members.size());
  const unsigned order = typical_rice_order(others, universe);
  auto member = members.begin();
  std::uint32_t next = 0;
  for (std::uint32_t left = others; left > 0; --left) {
    std::uint32_t index = next;
    // Leaving room for the rest of the list keeps the members from overflowing.
    const std::uint32_t other = take_index(from, order, universe - (left - 1), next);
    while (index < other) *member++ = index++;
  }
  std::iota(member, members.end(), next);
}

}  // namespace pulsepack
