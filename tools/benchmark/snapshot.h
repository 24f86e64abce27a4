// Checkpoints held in memory, so that no measurement includes a disk.
#pragma once

#include "base/file.h"
#include "checkpoint/block_source.h"

namespace pulsepack::bench {

class Snapshot final : public Checkpoint {
 public:
  // All zeros.
  explicit Snapshot(Layout layout);
  static Snapshot load(const fs::path& path);

  const Layout& layout() const override { return *layout_; }
  const std::shared_ptr<const Layout>& shared_layout() const { return layout_; }
  // Every block, in order.
  MutableByteView bytes() { return bytes_; }
  MutableByteView item(std::size_t index);
  MutableByteView block(std::uint64_t index);
  ElementFormat format_of(std::uint64_t block) const {
    return layout_->items()[layout_->place_of(block).item].format;
  }
  ByteView read(std::uint64_t index, MutableByteView /*scratch*/) override { return block(index); }
  ByteView peek(std::uint64_t index) override { return block(index); }

  // The same blocks at their places in another layout, with zeros where this one has none.
  Snapshot rearranged(const Layout& layout);
  // With each tensor of two or more dimensions repeated along its first.
  Snapshot tiled(unsigned times);

  // Takes the bytes of a snapshot with this layout, or zeros if it is null.
  void reset_to(const Snapshot* other);
  // Throws `mismatch`, and blames `maker`.
  void expect_bytes_of(const Snapshot& other, std::string_view maker) const;

 private:
  std::shared_ptr<const Layout> layout_;
  std::vector<std::uint64_t> starts_;  // of each block, and then the end
  Bytes bytes_;
};

}  // namespace pulsepack::bench
