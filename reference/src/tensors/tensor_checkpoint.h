// Tensors in memory, seen as the blocks of a checkpoint.
#pragma once

#include "checkpoint/block_source.h"
#include "format/spans.h"
#include "pulsepack/tensors.h"

namespace pulsepack {

class TensorCheckpoint final : public Checkpoint {
 public:
  // `items` has a view for each item of the layout. An item that is not in memory has a default view.
  TensorCheckpoint(std::shared_ptr<const Layout> layout, TensorViews items);

  const Layout& layout() const override { return *layout_; }
  const std::shared_ptr<const Layout>& shared_layout() const { return layout_; }
  const TensorViews& items() const { return items_; }
  // The tensors that are in memory.
  ItemSet tensor_items() const;

  // For memory that its owner may write to meanwhile. read() then gives a copy, so that the encoder, the
  // checksum and the digest all see the same bytes.
  void expect_changes() { may_change_ = true; }

  // Throws `wrong_base` for an item that is not in memory.
  ByteView read(std::uint64_t block, MutableByteView scratch) override;
  ByteView peek(std::uint64_t block) override { return memory_of(layout_->place_of(block)); }
  ByteView unsettled(std::uint64_t block) override { return may_change_ ? peek(block) : ByteView(); }
  Device* device_of(std::uint64_t block) const override { return device_bytes_of(block).device; }
  std::optional<DeviceBlock> on_device(std::uint64_t block, EditRoom& room) override;
  // Empty unless the block lies in host memory.
  MutableByteView memory_of(const BlockPlace& place) const;

 private:
  DeviceBytes device_bytes_of(std::uint64_t block) const;

  std::shared_ptr<const Layout> layout_;
  TensorViews items_;
  bool may_change_ = false;
};

// A writable view for that tensor of the layout. It owns its bytes, which are not initialised.
TensorView allocate_tensor(const Layout& layout, std::size_t tensor);

}  // namespace pulsepack
