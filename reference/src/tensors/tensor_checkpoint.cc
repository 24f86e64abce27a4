#include "tensors/tensor_checkpoint.h"

#include "base/fail.h"
#include "base/huge_pages.h"
#include "tensors/names.h"

namespace pulsepack {

void TensorAccess::write(std::uint64_t /*offset*/, std::span<const std::uint32_t> /*positions*/,
                         ByteView /*values*/) {
  fail(ErrorClass::usage, "a tensor is marked writable, but its TensorAccess cannot write");
}

TensorCheckpoint::TensorCheckpoint(std::shared_ptr<const Layout> layout, TensorViews items)
    : layout_(std::move(layout)), items_(std::move(items)) {
  items_.resize(layout_->items().size());
}

ItemSet TensorCheckpoint::tensor_items() const {
  ItemSet in_memory(items_.size());
  for (std::size_t i = 0; i < layout_->tensors().size(); ++i) in_memory[i] = !items_[i].dtype.empty();
  return in_memory;
}

ByteView TensorCheckpoint::read(std::uint64_t block, MutableByteView scratch) {
  const BlockPlace place = layout_->place_of(block);
  if (const ByteView memory = memory_of(place); !memory.empty()) {
    if (!may_change_) return memory;
    kernels().copy_bytes(memory, scratch.data());
    return scratch;
  }
  const std::shared_ptr<TensorAccess>& access = items_[place.item].access;
  if (!access)
    fail(ErrorClass::wrong_base, "{} is needed, and is not in memory", layout_->describe(place.item));
  access->read(place.item_offset, scratch);
  return scratch;
}

DeviceBytes TensorCheckpoint::device_bytes_of(std::uint64_t block) const {
  const BlockPlace place = layout_->place_of(block);
  const std::shared_ptr<TensorAccess>& access = items_[place.item].access;
  return access ? access->on_device(place.item_offset, place.size) : DeviceBytes{};
}

std::optional<DeviceBlock> TensorCheckpoint::on_device(std::uint64_t block, EditRoom& /*room*/) {
  const DeviceBytes bytes = device_bytes_of(block);
  if (bytes.device == nullptr) return std::nullopt;
  return DeviceBlock{.start = bytes, .may_change = may_change_};
}

MutableByteView TensorCheckpoint::memory_of(const BlockPlace& place) const {
  const TensorView& view = items_[place.item];
  if (view.access || view.data == nullptr) return {};
  return {static_cast<std::uint8_t*>(const_cast<void*>(view.data)) + place.item_offset, place.size};
}

TensorView allocate_tensor(const Layout& layout, std::size_t tensor) {
  const TensorEntry& entry = layout.tensors()[tensor];
  const std::shared_ptr<void> owner = allocate_bytes(entry.size);
  return {
      memory_name(layout, tensor), entry.dtype, entry.shape, owner.get(), entry.size, true, nullptr, owner};
}

}  // namespace pulsepack
