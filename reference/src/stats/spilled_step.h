// A step in scratch space, for comparing it with another.
#pragma once

#include <algorithm>

#include "base/file.h"
#include "pipeline/block_pass.h"

namespace pulsepack {

// A step's kept items, end to end in one file without a name. Pruned ones read as zeros.
class SpilledStep final : public Checkpoint {
 public:
  SpilledStep(std::shared_ptr<const Layout> layout, ItemSet kept, const Runtime& runtime)
      : layout_(std::move(layout)), kept_(std::move(kept)), file_(File::scratch(scratch_dir(runtime))) {
    for (std::size_t i = 0; i < kept_.size(); ++i)
      starts_.push_back(starts_.back() + (kept_[i] ? layout_->items()[i].size : 0));
  }

  const Layout& layout() const override { return *layout_; }
  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    const BlockPlace place = layout_->place_of(block);
    if (kept_[place.item]) {
      file_.read_at(offset_of(place), scratch);
    } else {
      std::ranges::fill(scratch, 0);
    }
    return scratch;
  }
  void write(const Block& block) const { file_.write_at(offset_of(block.place), block.bytes); }

 private:
  std::uint64_t offset_of(const BlockPlace& place) const { return starts_[place.item] + place.item_offset; }

  std::shared_ptr<const Layout> layout_;
  ItemSet kept_;
  File file_;
  std::vector<std::uint64_t> starts_{0};
};

}  // namespace pulsepack
