#include "format/digest_table.h"

#include "kernels/checksum.h"

namespace pulsepack {

std::optional<ItemDigest> digest_of_item(const Item& item,
                                         const std::function<const BlockDigest*(std::uint64_t)>& find) {
  TreeHasher tree;
  const std::optional<std::uint64_t> sum = checksum_of_item(item, [&](std::uint64_t block) {
    const BlockDigest* digest = find(block);
    if (digest != nullptr) tree.add(digest->hash);
    return digest != nullptr ? std::optional(digest->checksum) : std::nullopt;
  });
  return sum ? std::optional(ItemDigest{tree.finish(), *sum}) : std::nullopt;
}

std::optional<std::uint64_t> checksum_of_item(
    const Item& item, const std::function<std::optional<std::uint64_t>(std::uint64_t)>& find) {
  std::vector<std::uint64_t> checksums;
  for (std::uint64_t i = 0; i < item.block_count; ++i) {
    const std::optional<std::uint64_t> sum = find(item.first_block + i);
    if (!sum) return std::nullopt;
    checksums.push_back(*sum);
  }
  return checksum_of_list(checksums);
}

std::uint64_t checksum_of_item(ByteView bytes) {
  std::vector<std::uint64_t> checksums;
  for (std::size_t at = 0; at < bytes.size(); at += kBlockSize)
    checksums.push_back(checksum(bytes.subspan(at, std::min(kBlockSize, bytes.size() - at))));
  return checksum_of_list(checksums);
}

const BlockDigest* DigestTable::find(std::uint64_t block) const {
  const auto found = blocks_.find(block);
  return found != blocks_.end() ? &found->second : nullptr;
}

Layout DigestTable::with_plain_hashes(const Layout& layout) const {
  if (plain_hashes_.empty()) return layout;
  std::vector<FileEntry> files = layout.files();
  for (const auto& [file, hash] : plain_hashes_) files[file].plain_hash = hash;
  return {std::move(files), layout.tensors()};
}

std::optional<ItemDigest> DigestTable::item_digest(const Item& item) const {
  return digest_of_item(item, [this](std::uint64_t block) { return find(block); });
}

std::optional<std::uint64_t> DigestTable::item_checksum(const Item& item) const {
  return checksum_of_item(item, [this](std::uint64_t block) {
    const BlockDigest* digest = find(block);
    return digest != nullptr ? std::optional(digest->checksum) : std::nullopt;
  });
}

std::vector<ItemDigest> DigestTable::item_digests(const Layout& layout) const {
  std::vector<ItemDigest> digests;
  digests.reserve(layout.items().size());
  for (const Item& item : layout.items()) digests.push_back(item_digest(item).value_or(ItemDigest{}));
  return digests;
}

Digests digests_of_pass(DigestScheme scheme, const Layout& layout, const DigestTable& found) {
  const std::vector<ItemDigest> items = found.item_digests(layout);
  if (!layout.has_segments()) return digests_of(scheme, layout, items);
  return digests_of(scheme, found.with_plain_hashes(layout), items);
}

}  // namespace pulsepack
