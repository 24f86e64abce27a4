#include "restore/tensor_ranges.h"

#include <algorithm>
#include <set>

#include "base/fail.h"

namespace pulsepack {

void RangeTargets::add(std::size_t tensor, std::uint64_t offset, MutableByteView out) {
  const Item& item = layout_.items()[tensor];
  if (offset > item.size || out.size() > item.size - offset) {
    fail(ErrorClass::usage, "{} has {} bytes, and so not {} from byte {} on", layout_.describe(tensor),
         item.size, out.size(), offset);
  }
  while (!out.empty()) {
    const std::size_t size = std::min<std::uint64_t>(out.size(), kBlockSize - offset % kBlockSize);
    by_block_.emplace(item.first_block + offset / kBlockSize, Target{offset % kBlockSize, out.first(size)});
    out = out.subspan(size);
    offset += size;
  }
}

Spans RangeTargets::blocks() const {
  Spans spans;
  for (auto it = by_block_.begin(); it != by_block_.end(); it = by_block_.upper_bound(it->first))
    append_span(spans, {it->first, 1, it->first});
  return spans;
}

void RangeTargets::take(const Block& block) const {
  for (auto [it, end] = by_block_.equal_range(block.number); it != end; ++it) {
    const Target& target = it->second;
    kernels().copy_bytes(block.bytes.subspan(target.offset, target.out.size()), target.out.data());
  }
}

Bytes write_receipt(const Layout& layout, const DigestTable& found) {
  std::map<std::size_t, std::set<std::uint64_t>> blocks_by_item;
  for (const auto& [block, digest] : found.blocks())
    blocks_by_item[layout.place_of(block).item].insert(block);
  Bytes receipt;
  for (const auto& [item, blocks] : blocks_by_item) {
    if (blocks.size() == layout.items()[item].block_count) continue;
    for (const std::uint64_t block : blocks) {
      append_le(receipt, block);
      append_le(receipt, found.find(block)->checksum);
      append(receipt, found.find(block)->hash.bytes);
    }
  }
  return receipt;
}

void check_receipts_of(const StepContents& contents, std::span<const Bytes> receipts) {
  const Layout& layout = *contents.layout;
  DigestTable found;
  std::set<std::size_t> items;
  for (const Bytes& receipt : receipts) {
    for (ByteReader reader(receipt); !reader.rest().empty();) {
      const auto block = reader.take_le<std::uint64_t>();
      BlockDigest digest{.checksum = reader.take_le<std::uint64_t>()};
      std::ranges::copy(reader.take(digest.hash.bytes.size()), digest.hash.bytes.begin());
      if (block >= layout.block_count()) fail(ErrorClass::usage, "a receipt is not one of this step");
      const std::size_t item = *items.insert(layout.place_of(block).item).first;
      if (const BlockDigest* other = found.find(block); other != nullptr && *other != digest)
        fail(ErrorClass::mismatch, "{}", describe_mismatch(contents, item));
      found.set(block, digest);
    }
  }
  for (const std::size_t item : items) {
    const std::optional<ItemDigest> digest = found.item_digest(layout.items()[item]);
    if (!digest)
      fail(ErrorClass::usage, "{} was not read whole, so it cannot be verified", layout.describe(item));
    if (*digest != contents.items[item]) fail(ErrorClass::mismatch, "{}", describe_mismatch(contents, item));
  }
}

}  // namespace pulsepack
