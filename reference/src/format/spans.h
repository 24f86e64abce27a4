// Which block of a base each block of a target builds on.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "format/layout.h"

namespace pulsepack {

struct Span {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  std::uint64_t base_first = 0;
  bool operator==(const Span&) const = default;
};

// Ascending, and disjoint in the target.
using Spans = std::vector<Span>;

// One flag for each item of a layout.
using ItemSet = std::vector<bool>;
inline ItemSet all_items(const Layout& layout) { return ItemSet(layout.items().size(), true); }

void check_spans(const Spans& spans, std::uint64_t block_count, std::uint64_t base_block_count);

std::optional<std::uint64_t> base_block_of(const Spans& spans, std::uint64_t block);

// Adds a span after the others, and joins it to the last if it continues that.
void append_span(Spans& spans, const Span& span);

// The parts of `spans` for which `keep` holds, given a block of the target and that of the base.
Spans filter_spans(const Spans& spans, const std::function<bool(std::uint64_t, std::uint64_t)>& keep);

// Maps each block of the chosen items to itself.
Spans identity_spans(const Layout& layout, const ItemSet& items);

// A block and its base must be equally long, so a resized item shares only its full blocks.
inline std::uint64_t shared_block_count(std::uint64_t old_size, std::uint64_t size) {
  return old_size == size ? divide_up(size, kBlockSize) : std::min(old_size, size) / kBlockSize;
}

// Pairs the blocks of `target` with those of the `usable` items of `base`: tensors by name, files by path.
Spans match_blocks(const Layout& base, const ItemSet& usable, const Layout& target);

}  // namespace pulsepack
