#include "publish/same_tensors.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/bytes.h"
#include "chain/rebuild.h"

namespace pulsepack {
namespace {

// The checksums of the blocks that hold a model, without the pickles and the bytes around a container's
// tensors.
class ModelBlocks {
 public:
  ModelBlocks(const Layout& layout, FileRole model) : layout_(layout), items_(layout.items().size()) {
    for (std::size_t item = 0; item < items_.size(); ++item)
      items_[item] = role_of(layout.files()[layout.items()[item].file].path) == model;
  }

  const ItemSet& items() const { return items_; }
  bool has_containers() const {
    for (std::size_t file = 0; file < layout_.files().size(); ++file) {
      if (items_[layout_.item_of_file(file)] && !layout_.files()[file].segments.empty()) return true;
    }
    return false;
  }

  BlockPass pass() {
    return {"comparing", Verification::checksum, [this](const Block& block) {
              if (!holds_weights(block)) return;
              const std::scoped_lock lock(mutex_);
              checksums_[block.number] = block.checksum();
            }};
  }

  std::vector<std::uint64_t> in_order() const {
    std::vector<std::uint64_t> checksums;
    for (const auto& [block, checksum] : checksums_) checksums.push_back(checksum);
    return checksums;
  }

 private:
  bool holds_weights(const Block& block) const {
    const std::vector<Segment>& segments = layout_.files()[block.place.file].segments;
    if (segments.empty()) return true;
    const auto next = std::ranges::upper_bound(segments, block.place.file_offset, {}, &Segment::offset);
    if (next == segments.begin()) return false;
    const Segment& segment = *std::prev(next);
    const std::string_view text = text_of(block.bytes);
    const bool is_pickle = segment.size == text.size() && text.starts_with("\x80\x02") && text.ends_with('.');
    return block.place.file_offset < segment.offset + segment.size && !is_pickle;
  }

  const Layout& layout_;
  ItemSet items_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::uint64_t> checksums_;
};

}  // namespace

bool has_same_tensors(FolderPublisher& publisher, const TrainerSave& save, const ChainView& view,
                      const StepRecord& record) {
  const StepContents contents = fetch_contents(view.repository(), view.identity().run, record);
  ModelBlocks stored(*contents.layout, save.model_role());
  const ItemSet kept = kept_items(*contents.layout, record);
  if (!stored.has_containers() || !std::ranges::equal(stored.items(), kept, std::less_equal<bool>()))
    return false;
  const std::unique_ptr<LocalCheckpoint> local = publisher.open(save);
  local->cut_as(local->files_with_segments(publisher.input().opaque));
  ModelBlocks found(local->layout(), save.model_role());
  Workers& workers = publisher.steps().workers();
  run_pass({local->layout(), found.items()}, *local, workers, found.pass());
  rebuild_step(view, {record.serial, &contents, stored.items(), stored.pass()}, workers);
  return found.in_order() == stored.in_order();
}

}  // namespace pulsepack
