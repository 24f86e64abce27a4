// Matches the tensors of a container with those of its base. Segments have no names, so the match goes by
// their sizes, their order and their sketches.
#pragma once

#include "format/spans.h"

namespace pulsepack {

// Higher for a base that has more of the target's tensors, and 0 if it has none.
double similarity(const std::vector<Segment>& base, const std::vector<Segment>& target);

// Adds the spans for a file that has segments in both layouts.
void match_pieces(const Layout& base, std::uint32_t base_file, const Layout& target, std::uint32_t file,
                  Spans& spans);

}  // namespace pulsepack
