#include "tensors/access_writes.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kLongestStretch = 64;  // in blocks
constexpr std::size_t kMostBytesOfAWrite = 2 * kMiB;

// Changed blocks of one tensor that lie close together.
using Stretch = std::vector<std::uint64_t>;

std::vector<Stretch> stretches_of(const TensorCheckpoint& tensors, const ChangeSet& changes,
                                  std::span<const std::uint64_t> blocks) {
  std::vector<Stretch> stretches;
  std::size_t last_item = 0;
  for (const std::uint64_t block : blocks) {
    const std::size_t item = tensors.layout().place_of(block).item;
    if (!changes.has(block) || !tensors.items()[item].access) continue;
    if (stretches.empty() || item != last_item || block - stretches.back().front() >= kLongestStretch)
      stretches.emplace_back();
    stretches.back().push_back(block);
    last_item = item;
  }
  return stretches;
}

class JoinedWrite {
 public:
  explicit JoinedWrite(TensorAccess& access) : access_(access) {}

  void add(std::uint64_t offset, const BlockChange& change) {
    if (change.positions.empty()) return access_.write(offset, {}, change.values);
    const std::size_t width = change.values.size() / change.positions.size();
    const std::size_t count = positions_.size() + change.positions.size();
    if (count * (sizeof(std::uint32_t) + width) > kMostBytesOfAWrite) flush();
    if (positions_.empty()) offset_ = offset;
    const auto shift = static_cast<std::uint32_t>((offset - offset_) / width);
    positions_.insert(positions_.end(), change.positions.begin(), change.positions.end());
    for (std::uint32_t& position : std::span(positions_).last(change.positions.size())) position += shift;
    append(values_, change.values);
  }

  void flush() {
    if (!positions_.empty()) access_.write(offset_, positions_, values_);
    positions_.clear();
    values_.clear();
  }

 private:
  TensorAccess& access_;
  std::uint64_t offset_ = 0;
  std::vector<std::uint32_t> positions_;
  Bytes values_;
};

}  // namespace

void write_through_accesses(const TensorCheckpoint& tensors, const ChangeSet& changes,
                            std::span<const std::uint64_t> blocks, Workers& workers) {
  const Layout& layout = tensors.layout();
  const std::vector<Stretch> stretches = stretches_of(tensors, changes, blocks);
  workers.pool().for_each(stretches.size(), [&](unsigned, std::uint64_t i) {
    JoinedWrite write(*tensors.items()[layout.place_of(stretches[i].front()).item].access);
    ChangeStorage::Buffer buffer;
    for (const std::uint64_t block : stretches[i])
      write.add(layout.place_of(block).item_offset, changes.get(block, buffer));
    write.flush();
  });
}

}  // namespace pulsepack
