// Codes ascending indexes as Rice-coded gaps: the gap lists and subsets of spec/blocks.md.
#pragma once

#include "codec/bit_streams.h"
#include "kernels/kernel_set.h"

namespace pulsepack {

inline constexpr unsigned kMaxRiceOrder = 20;

// The order that makes the shortest gap list of `indexes`, which is not empty.
unsigned best_rice_order(ConstIndexList indexes);

void put_gap_list(StreamWriter& to, ConstIndexList indexes, unsigned order);
// Fills `indexes`. One that is not below `limit` is `malformed`.
void take_gap_list(StreamReader& from, unsigned order, std::uint32_t limit, IndexList indexes);

// A subset of [0, universe), for a reader that knows both sizes. It lists the members or the others,
// whichever are fewer, and needs no parameter.
void put_subset(StreamWriter& to, ConstIndexList members, std::uint32_t universe);
// Fills `members`, of which there are at most `universe`.
void take_subset(StreamReader& from, std::uint32_t universe, IndexList members);

}  // namespace pulsepack
