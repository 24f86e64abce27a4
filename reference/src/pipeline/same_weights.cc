#include "pipeline/same_weights.h"

#include <algorithm>
#include <map>

#include "checkpoint/file_names.h"

namespace pulsepack {
namespace {

std::map<std::string, Digest> hidden_weights(const Layout& layout, std::span<const ItemDigest> items) {
  std::map<std::string, Digest> hashes;
  for (std::uint32_t i = 0; i < layout.files().size(); ++i) {
    const FileEntry& file = layout.files()[i];
    if (may_hide_weights(file)) hashes[file.path] = plain_hash_of(layout, items, layout.item_of_file(i));
  }
  return hashes;
}

}  // namespace

bool may_hide_weights(const FileEntry& file) {
  return file.kind == FileKind::opaque && !classify_file(file.path).is_text;
}

bool have_same_weights(const Layout& one, std::span<const ItemDigest> one_items, const Layout& other,
                       std::span<const ItemDigest> other_items) {
  const std::map<std::string, Digest> hidden = hidden_weights(one, one_items);
  const bool has_weights = !one.tensors().empty() || std::ranges::any_of(hidden, [](const auto& file) {
    return has_tensor_format(file.first);
  });
  // Any scheme sums up item hashes.
  constexpr DigestScheme kScheme = DigestScheme::sha256;
  return has_weights && hidden == hidden_weights(other, other_items) &&
         digests_of(kScheme, one, one_items).weights == digests_of(kScheme, other, other_items).weights;
}

}  // namespace pulsepack
