#include "snapshot.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "checkpoint/local_checkpoint.h"
#include "format/spans.h"

namespace pulsepack::bench {

Snapshot::Snapshot(Layout layout) : layout_(std::make_shared<Layout>(std::move(layout))), starts_{0} {
  for (std::uint64_t i = 0; i < layout_->block_count(); ++i)
    starts_.push_back(starts_.back() + layout_->place_of(i).size);
  bytes_.resize(starts_.back());
}

Snapshot Snapshot::load(const fs::path& path) {
  LocalCheckpoint checkpoint(path);
  Snapshot snapshot(checkpoint.layout());
  for (std::uint64_t i = 0; i < checkpoint.layout().block_count(); ++i) {
    const MutableByteView block = snapshot.block(i);
    std::memmove(block.data(), checkpoint.read(i, block).data(), block.size());
  }
  checkpoint.check_unchanged();
  return snapshot;
}

MutableByteView Snapshot::item(std::size_t index) {
  const Item& entry = layout_->items()[index];
  return bytes().subspan(starts_[entry.first_block], entry.size);
}

MutableByteView Snapshot::block(std::uint64_t index) {
  return bytes().subspan(starts_[index], starts_[index + 1] - starts_[index]);
}

Snapshot Snapshot::rearranged(const Layout& layout) {
  Snapshot result(layout);
  for (const Span& span : match_blocks(*layout_, all_items(*layout_), layout)) {
    for (std::uint64_t i = 0; i < span.count; ++i) {
      std::ranges::copy(block(span.base_first + i), result.block(span.first + i).begin());
    }
  }
  return result;
}

Snapshot Snapshot::tiled(unsigned times) {
  std::vector<TensorEntry> tensors = layout_->tensors();
  std::vector<std::uint64_t> file_ends(layout_->files().size());
  for (TensorEntry& tensor : tensors) {
    if (tensor.shape.size() > 1) {
      tensor.shape.front() *= times;
      tensor.size *= times;
    }
    tensor.offset = std::exchange(file_ends[tensor.file], file_ends[tensor.file] + tensor.size);
  }
  Snapshot result(Layout(layout_->files(), std::move(tensors)));
  for (std::size_t i = 0; i < layout_->items().size(); ++i) {
    for (MutableByteView rest = result.item(i); !rest.empty(); rest = rest.subspan(item(i).size()))
      std::ranges::copy(item(i), rest.begin());
  }
  return result;
}

void Snapshot::reset_to(const Snapshot* other) {
  if (other != nullptr) {
    bytes_ = other->bytes_;
  } else {
    std::memset(bytes_.data(), 0, bytes_.size());
  }
}

void Snapshot::expect_bytes_of(const Snapshot& other, std::string_view maker) const {
  if (bytes_ != other.bytes_) fail(ErrorClass::mismatch, "{} did not give back the exact bytes", maker);
}

}  // namespace pulsepack::bench
