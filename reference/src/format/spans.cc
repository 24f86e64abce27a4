#include "format/spans.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "base/fail.h"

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

// For each segment of `target`, its counterpart in `base`, which has the same size. Segments have no
// names, so the match goes by their order and their sketches.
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

// Higher for a base that has more of the target's tensors, and 0 if it has none.
double similarity(const std::vector<Segment>& base, const std::vector<Segment>& target) {
  const std::vector<std::optional<std::size_t>> matches = match_segments(base, target);
  double score = 0;
  for (std::size_t i = 0; i < target.size(); ++i) {
    if (const std::optional<std::size_t>& match = matches[i])
      score += static_cast<double>(target[i].size) * (65 - distance(base[*match], target[i]));
  }
  return score;
}

// Adds the spans for a file that has segments in both layouts.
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

// DeepSpeed puts the step in a folder's name, so global_step5/x.pt should match global_step6/x.pt.
std::string without_folder_digits(std::string_view path) {
  const std::size_t name_start = path.rfind('/') + 1;
  std::string folder(path.substr(0, name_start));
  std::erase_if(folder, [](char c) { return c >= '0' && c <= '9'; });
  return folder.append(path.substr(name_start));
}

// Matches each renamed container to the most similar removed one.
void match_renamed(const Layout& base, const Layout& target,
                   std::vector<std::optional<std::uint32_t>>& matches) {
  constexpr int kMostCandidates = 16;
  std::set<std::uint32_t> removed;
  for (std::uint32_t i = 0; i < base.files().size(); ++i) {
    if (!base.files()[i].segments.empty()) removed.insert(i);
  }
  for (const std::optional<std::uint32_t>& match : matches) {
    if (match) removed.erase(*match);
  }
  for (std::size_t i = 0; i < matches.size(); ++i) {
    const std::vector<Segment>& segments = target.files()[i].segments;
    if (matches[i] || segments.empty()) continue;
    double best = 0;
    auto candidate = removed.begin();
    for (int tried = 0; tried < kMostCandidates && candidate != removed.end(); ++tried, ++candidate) {
      if (const double score = similarity(base.files()[*candidate].segments, segments); score > best) {
        best = score;
        matches[i] = *candidate;
      }
    }
    if (const std::optional<std::uint32_t>& match = matches[i]) removed.erase(*match);
  }
}

std::vector<std::optional<std::uint32_t>> match_files(const Layout& base, const Layout& target) {
  if (base.files().size() == 1 && target.files().size() == 1) return {0};
  std::map<std::string, std::uint32_t> by_loose_path;
  for (std::uint32_t i = 0; i < base.files().size(); ++i)
    by_loose_path.emplace(without_folder_digits(base.files()[i].path), i);
  std::vector<std::optional<std::uint32_t>> matches;
  for (const FileEntry& file : target.files()) {
    matches.push_back(base.find_file(file.path));
    if (matches.back()) continue;
    if (const auto found = by_loose_path.find(without_folder_digits(file.path));
        found != by_loose_path.end()) {
      matches.back() = found->second;
    }
  }
  match_renamed(base, target, matches);
  return matches;
}

// Where several files hold the name, the one that matches the tensor's own file wins.
std::optional<std::size_t> match_tensor(const std::vector<TensorEntry>& base, const std::string& name,
                                        std::optional<std::uint32_t> preferred_file) {
  const auto first_from = [&](std::uint32_t file) -> std::optional<std::size_t> {
    const auto found = std::ranges::partition_point(base, [&](const TensorEntry& tensor) {
      return std::tie(tensor.name, tensor.file) < std::tie(name, file);
    });
    if (found == base.end() || found->name != name) return std::nullopt;
    return found - base.begin();
  };
  const std::optional<std::size_t> preferred = first_from(preferred_file.value_or(0));
  return preferred ? preferred : first_from(0);
}

}  // namespace

void check_spans(const Spans& spans, std::uint64_t block_count, std::uint64_t base_block_count) {
  const auto fits = [](std::uint64_t first, std::uint64_t count, std::uint64_t end) {
    return first <= end && count <= end - first;
  };
  std::uint64_t next = 0;
  for (const Span& span : spans) {
    if (span.count == 0 || span.first < next) fail(ErrorClass::malformed, "a span is empty or out of order");
    if (!fits(span.first, span.count, block_count) || !fits(span.base_first, span.count, base_block_count)) {
      fail(ErrorClass::malformed, "a span runs past the last block");
    }
    next = span.first + span.count;
  }
}

std::optional<std::uint64_t> base_block_of(const Spans& spans, std::uint64_t block) {
  const auto found =
      std::ranges::partition_point(spans, [&](const Span& span) { return span.first + span.count <= block; });
  if (found == spans.end() || found->first > block) return std::nullopt;
  return found->base_first + (block - found->first);
}

void append_span(Spans& spans, const Span& span) {
  if (span.count == 0) return;
  if (!spans.empty() && spans.back().first + spans.back().count == span.first &&
      spans.back().base_first + spans.back().count == span.base_first) {
    spans.back().count += span.count;
  } else {
    spans.push_back(span);
  }
}

Spans filter_spans(const Spans& spans, const std::function<bool(std::uint64_t, std::uint64_t)>& keep) {
  Spans kept;
  for (const Span& span : spans) {
    for (std::uint64_t i = 0; i < span.count; ++i) {
      if (keep(span.first + i, span.base_first + i))
        append_span(kept, {span.first + i, 1, span.base_first + i});
    }
  }
  return kept;
}

Spans identity_spans(const Layout& layout, const ItemSet& items) {
  Spans spans;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Item& item = layout.items()[i];
    if (items[i]) append_span(spans, {item.first_block, item.block_count, item.first_block});
  }
  return spans;
}

Spans match_blocks(const Layout& base, const ItemSet& usable, const Layout& target) {
  const auto files = match_files(base, target);
  Spans spans;
  for (std::size_t i = 0; i < target.items().size(); ++i) {
    const Item& item = target.items()[i];
    const std::optional<std::uint32_t> file = files[item.file];
    std::optional<std::size_t> match;
    if (i < target.tensors().size()) {
      match = match_tensor(base.tensors(), target.tensors()[i].name, file);
    } else if (file) {
      match = base.item_of_file(*file);
    }
    if (!match || !usable[*match]) continue;
    const Item& old = base.items()[*match];
    const bool has_segments = !target.files()[item.file].segments.empty();
    if (has_segments == base.files()[old.file].segments.empty()) continue;
    if (has_segments) {
      match_pieces(base, old.file, target, item.file, spans);
    } else {
      append_span(spans, {item.first_block, shared_block_count(old.size, item.size), old.first_block});
    }
  }
  return spans;
}

}  // namespace pulsepack
