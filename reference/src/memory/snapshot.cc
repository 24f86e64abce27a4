#include "memory/snapshot.h"

#include <algorithm>
#include <utility>

namespace pulsepack {
namespace {

bool has_same_tensors(const Layout& a, const Layout& b) {
  return std::ranges::equal(a.tensors(), b.tensors(), [](const TensorEntry& x, const TensorEntry& y) {
    return std::tie(x.name, x.dtype, x.shape, x.size) == std::tie(y.name, y.dtype, y.shape, y.size);
  });
}

}  // namespace

// Shares the memory of its tensors with the advanced copy, and sees it through the undo log.
class TensorSnapshot::Previous final : public Checkpoint {
 public:
  Previous(TensorCheckpoint old, const Runtime& runtime)
      : items(std::move(old)), log(items.layout(), runtime) {}

  const Layout& layout() const override { return items.layout(); }

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    const ByteView now = items.read(block, scratch);
    if (!log.has(block)) return now;
    thread_local ChangeLog::Buffer buffer;
    std::ranges::copy(now, scratch.begin());
    log.get(block, buffer).apply_to(scratch);
    return scratch;
  }

  TensorCheckpoint items;
  ChangeLog log;
};

void TensorSnapshot::advance(TensorCheckpoint& source, const Runtime& runtime) {
  undo();
  const Layout& layout = source.layout();
  TensorViews items;
  if (current_ && has_same_tensors(current_->layout(), layout)) {
    items = current_->items();
    items.resize(layout.tensors().size());
    previous_ = std::make_shared<Previous>(*current_, runtime);
  }
  // With other tensors, the old copy goes before the new one comes.
  current_.reset();
  is_advanced_ = true;
  try {
    const std::size_t shared_items = items.size();
    while (items.size() < layout.items().size())
      items.push_back(allocate_view(layout.items()[items.size()].size));
    current_.emplace(source.shared_layout(), std::move(items));
    Workers workers(runtime);
    ProgressMeter meter(runtime, "capturing", layout.total_size());
    workers.pool().for_each(layout.block_count(), [&](unsigned worker, std::uint64_t block) {
      const BlockPlace place = layout.place_of(block);
      const MutableByteView copy = current_->memory_of(place);
      const ByteView fresh = source.read(block, workers.scratch(worker, place.size));
      if (place.item < shared_items) {
        const Changes changes = find_changes(copy, fresh, layout.items()[place.item].format);
        previous_->log.set(block, undo_of(changes));
        redo_of(changes).apply_to(copy);
      } else {
        std::ranges::copy(fresh, copy.begin());
      }
      meter.advance(place.size);
    });
  } catch (...) {
    undo();
    throw;
  }
}

std::shared_ptr<Checkpoint> TensorSnapshot::previous(const Digest& manifest) const {
  return manifest_ == manifest ? previous_ : nullptr;
}

void TensorSnapshot::keep(const Digest& manifest) {
  manifest_ = manifest;
  previous_.reset();
  is_advanced_ = false;
}

void TensorSnapshot::undo() noexcept {
  if (!std::exchange(is_advanced_, false)) return;
  current_.reset();
  const std::shared_ptr<Previous> previous = std::move(previous_);
  if (!previous) return;
  try {
    ChangeLog::Buffer buffer;
    for (std::uint64_t block = 0; block < previous->layout().block_count(); ++block)
      previous->log.get(block, buffer)
          .apply_to(previous->items.memory_of(previous->layout().place_of(block)));
    current_ = std::move(previous->items);
  } catch (const std::exception&) {
    manifest_.reset();
  }
}

}  // namespace pulsepack
