// Which tensor of a container each tensor of the next step's container stands for. Nothing names them, so
// this goes by their sizes, their order and their sketches.
#pragma once

#include "format/spans.h"

namespace pulsepack {

// For each of `target`, its counterpart in `base`, which has the same size.
std::vector<std::optional<std::size_t>> match_segments(const std::vector<Segment>& base,
                                                       const std::vector<Segment>& target);

// Higher for a base that has more of the target's tensors, and 0 if it has none.
double likeness_of(const std::vector<Segment>& base, const std::vector<Segment>& target);

// Adds the spans for a file that has segments in both layouts.
void match_pieces(const Layout& base, std::uint32_t base_file, const Layout& target, std::uint32_t file,
                  Spans& spans);

}  // namespace pulsepack
