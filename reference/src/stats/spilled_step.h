// A step in scratch space, for comparing it with another.
#pragma once

#include <algorithm>

#include "base/file.h"
#include "chain/rebuild.h"

namespace pulsepack {

// A step's kept items, end to end in one file without a name. Pruned ones read as zeros.
class SpilledStep final : public Checkpoint {
 public:
  // Rebuilds the items that the request names.
  SpilledStep(const ChainView& view, RebuildRequest request, Workers& workers)
      : layout_(request.contents->layout),
        kept_(request.items),
        file_(File::scratch(scratch_dir(workers.runtime()))) {
    for (std::size_t i = 0; i < kept_.size(); ++i)
      starts_.push_back(starts_.back() + (kept_[i] ? layout_->items()[i].size : 0));
    request.pass.process = [&](const Block& block) { file_.write_at(offset_of(block.place), block.bytes); };
    rebuild_step(view, std::move(request), workers);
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

 private:
  std::uint64_t offset_of(const BlockPlace& place) const { return starts_[place.item] + place.item_offset; }

  std::shared_ptr<const Layout> layout_;
  ItemSet kept_;
  File file_;
  std::vector<std::uint64_t> starts_{0};
};

}  // namespace pulsepack
