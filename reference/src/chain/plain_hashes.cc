#include "chain/plain_hashes.h"

#include <algorithm>

#include "chain/rebuild.h"

namespace pulsepack {

bool are_plain_matches_true(const ChainView& view, const StepRecord& record, const StepContents& contents,
                            const Layout& local, std::span<const ItemDigest> local_items, Workers& workers) {
  const Layout& layout = *contents.layout;
  if (!layout.has_segments()) return true;
  std::multimap<Digest, std::size_t> by_plain_hash;
  for (std::size_t i = 0; i < local_items.size(); ++i)
    by_plain_hash.emplace(plain_hash_of(local, local_items, i), i);
  ItemSet to_read = kept_items(layout, record);
  for (std::size_t i = 0; i < to_read.size(); ++i) {
    const FileEntry& file = layout.files()[layout.items()[i].file];
    std::optional<Sameness> best;
    if (to_read[i] && !file.segments.empty()) {
      for (auto [match, end] = by_plain_hash.equal_range(file.plain_hash); match != end; ++match) {
        const Sameness found = compare_items(layout, contents.items, i, local, local_items, match->second);
        if (found == Sameness::different) return false;
        best = std::max(best.value_or(found), found);
      }
    }
    to_read[i] = best == Sameness::stated;
  }
  if (std::ranges::count(to_read, true) == 0) return true;
  try {
    rebuild_step(view, {record.serial, &contents, to_read, {"comparing"}}, workers);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::mismatch || error.object() != contents.ref.key) throw;
    return false;
  }
  return true;
}

}  // namespace pulsepack
