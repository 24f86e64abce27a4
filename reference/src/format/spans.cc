#include "format/spans.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "format/segment_match.h"

namespace pulsepack {
namespace {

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
