#include "format/segment_match.h"

#include <algorithm>
#include <bit>

namespace pulsepack {
namespace {

// Of the 64 bits of a sketch, unrelated tensors differ in about 32.
constexpr int kMostDifferingBits = 8;
constexpr std::size_t kFarthestMove = 1024;  // among the segments of one size

int distance(const Segment& one, const Segment& other) { return std::popcount(one.sketch ^ other.sketch); }

struct SameSize {
  std::vector<std::size_t> segments;
  std::size_t next = 0;  // after the last that was matched
};

// For each segment of `target`, its counterpart in `base`, which has the same size.
std::vector<std::optional<std::size_t>> match_segments(const std::vector<Segment>& base,
                                                       const std::vector<Segment>& target) {
  std::map<std::uint64_t, SameSize> by_size;
  for (std::size_t i = 0; i < base.size(); ++i) by_size[base[i].size].segments.push_back(i);
  std::vector<std::optional<std::size_t>> matches;
  for (const Segment& segment : target) {
    auto& [candidates, next] = by_size[segment.size];
    std::optional<std::size_t> best;
    if (next < candidates.size()) best = next;
    // Take the next segment in order, unless another has a much closer sketch because tensors were added or
    // moved.
    int bound = best ? distance(base[candidates[next]], segment) - kMostDifferingBits : kMostDifferingBits;
    bound = std::min(bound, kMostDifferingBits);
    const std::size_t end = std::min(next + kFarthestMove, candidates.size());
    for (std::size_t i = next - std::min(next, kFarthestMove); bound > 0 && i < end; ++i) {
      if (const int found = distance(base[candidates[i]], segment); found < bound) {
        best = i;
        bound = found;
      }
    }
    matches.push_back(best ? std::optional(candidates[*best]) : std::nullopt);
    if (best) next = *best + 1;
  }
  return matches;
}

}  // namespace

double similarity(const std::vector<Segment>& base, const std::vector<Segment>& target) {
  const std::vector<std::optional<std::size_t>> matches = match_segments(base, target);
  double score = 0;
  for (std::size_t i = 0; i < target.size(); ++i) {
    if (const std::optional<std::size_t>& match = matches[i])
      score += static_cast<double>(target[i].size) * (65 - distance(base[*match], target[i]));
  }
  return score;
}

void match_pieces(const Layout& base, std::uint32_t base_file, const Layout& target, std::uint32_t file,
                  Spans& spans) {
  const std::vector<Piece>& old_pieces = base.pieces_of(base_file);
  const std::vector<Piece>& pieces = target.pieces_of(file);
  const auto pair = [&](std::size_t piece, std::size_t old_piece) {
    const Piece& now = pieces[piece];
    const Piece& old = old_pieces[old_piece];
    append_span(spans, {now.first_block, shared_block_count(old.size, now.size), old.first_block});
  };
  const auto matches = match_segments(base.files()[base_file].segments, target.files()[file].segments);
  for (std::size_t i = 0; i < matches.size(); ++i) {
    if (const std::optional<std::size_t>& match = matches[i]) {
      // The piece before a segment holds its header.
      pair(2 * i, 2 * *match);
      pair(2 * i + 1, 2 * *match + 1);
    }
  }
  pair(pieces.size() - 1, old_pieces.size() - 1);
}

}  // namespace pulsepack
