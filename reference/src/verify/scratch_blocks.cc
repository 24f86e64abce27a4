#include "verify/scratch_blocks.h"

#include <utility>

namespace pulsepack {

std::shared_ptr<const ScratchBlock> ScratchBlocks::add(ByteView bytes, const Xxh3& sums, DigestScheme scheme,
                                                       bool keep_bytes) {
  auto block = std::make_shared<ScratchBlock>(
      ScratchBlock{{hash_block(scheme, bytes, sums), sums.checksum}, bytes.size()});
  if (!keep_bytes) return block;
  const std::uint64_t room = std::bit_ceil(bytes.size());
  block->offset = take_room(room);
  file_.write_at(block->offset, bytes);
  return {block.get(), [this, block, room](const ScratchBlock*) {
            const std::scoped_lock lock(mutex_);
            free_offsets_.emplace(room, block->offset);
          }};
}

std::uint64_t ScratchBlocks::take_room(std::uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (const auto freed = free_offsets_.extract(size)) return freed.mapped();
  return std::exchange(end_, end_ + size);
}

}  // namespace pulsepack
