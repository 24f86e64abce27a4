#include "pipeline/plain_hasher.h"

#include <algorithm>

namespace pulsepack {

void PlainHasher::add(const BlockPlace& place, ByteView bytes) {
  if (!layout_.files()[place.file].segments.empty()) add_opaque(place, bytes);
}

void PlainHasher::add_opaque(const BlockPlace& place, ByteView bytes) {
  for (std::uint64_t at = place.item_offset; !bytes.empty();) {
    const std::size_t offset = at % kBlockSize;
    const std::size_t size = std::min(bytes.size(), kBlockSize - offset);
    fill({place.file, at - offset}, offset, bytes.first(size));
    bytes = bytes.subspan(size);
    at += size;
  }
}

void PlainHasher::fill(const Key& key, std::size_t offset, ByteView bytes) {
  const std::size_t size = std::min<std::uint64_t>(kBlockSize, layout_.file_size(key.first) - key.second);
  std::unique_lock lock(mutex_);
  const auto [entry, is_new] = open_.try_emplace(key);
  OpenBlock& block = entry->second;
  if (is_new && !spare_.empty()) {
    block.bytes = std::move(spare_.back());
    spare_.pop_back();
  }
  if (block.bytes.size() < size) block.bytes.resize(size);
  lock.unlock();
  std::copy_n(bytes.data(), bytes.size(), block.bytes.data() + offset);
  lock.lock();
  block.filled += bytes.size();
  if (block.filled < size) return;
  lock.unlock();
  const Digest hash = hash_block(scheme_, {block.bytes.data(), size});
  lock.lock();
  hashes_[key.first][key.second] = hash;
  spare_.push_back(std::move(block.bytes));
  open_.erase(entry);
}

void PlainHasher::finish(DigestTable& digests) const {
  for (const auto& [file, blocks] : hashes_) {
    if (blocks.size() != divide_up(layout_.file_size(file), kBlockSize)) continue;
    TreeHasher tree;
    for (const auto& [offset, hash] : blocks) tree.add(hash);
    digests.set_plain_hash(file, tree.finish());
  }
}

}  // namespace pulsepack
