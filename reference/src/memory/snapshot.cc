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
      : items(std::move(old)),
        log(items.layout(), runtime),
        is_taken(layout().items()[layout().item_of_file(0)].first_block) {}

  const Layout& layout() const override { return items.layout(); }

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    const ByteView now = items.read(block, scratch);
    if (!log.has(block)) return now;
    thread_local ChangeLog::Buffer buffer;
    std::ranges::copy(now, scratch.begin());
    log.get(block, buffer).apply_to(scratch);
    return scratch;
  }

  void note_changes(std::uint64_t block, const Changes& changes) override {
    if (block >= is_taken.size() || is_taken[block] != 0) return;
    log.set(block, undo_of(changes));
    redo_of(changes).apply_to(items.memory_of(layout().place_of(block)));
    is_taken[block] = 1;
  }

  TensorCheckpoint items;
  ChangeLog log;
  std::vector<std::uint8_t> is_taken;  // for each block of a tensor
};

class TensorSnapshot::Incoming final : public Checkpoint {
 public:
  Incoming(TensorSnapshot& snapshot, TensorCheckpoint& source) : snapshot_(snapshot), source_(source) {}

  const Layout& layout() const override { return source_.layout(); }

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    return (snapshot_.lacks(block) ? source_ : snapshot_.current_.value()).read(block, scratch);
  }

 private:
  TensorSnapshot& snapshot_;
  TensorCheckpoint& source_;
};

void TensorSnapshot::make_room(const TensorCheckpoint& source, const Runtime& runtime) {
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
    while (items.size() < layout.items().size())
      items.push_back(allocate_view(layout.items()[items.size()].size));
    current_.emplace(source.shared_layout(), std::move(items));
  } catch (...) {
    undo();
    throw;
  }
}

bool TensorSnapshot::lacks(std::uint64_t block) const {
  return previous_ && block < previous_->is_taken.size() && previous_->is_taken[block] == 0;
}

void TensorSnapshot::take_in(TensorCheckpoint& source, const std::function<bool(std::uint64_t)>& is_wanted,
                             const Runtime& runtime) {
  try {
    const Layout& layout = source.layout();
    std::vector<std::uint64_t> blocks;
    std::uint64_t size = 0;
    for (std::uint64_t block = 0; block < layout.block_count(); ++block) {
      if (!is_wanted(block)) continue;
      blocks.push_back(block);
      size += layout.place_of(block).size;
    }
    Workers workers(runtime);
    ProgressMeter meter(runtime, "capturing", size);
    workers.pool().for_each(blocks.size(), [&](unsigned worker, std::uint64_t i) {
      const BlockPlace place = layout.place_of(blocks[i]);
      const MutableByteView copy = current_->memory_of(place);
      const ByteView fresh = source.read(blocks[i], workers.scratch(worker, place.size));
      if (lacks(blocks[i])) {
        previous_->note_changes(blocks[i], find_changes(copy, fresh, layout.items()[place.item].format));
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

void TensorSnapshot::advance(TensorCheckpoint& source, const Runtime& runtime) {
  make_room(source, runtime);
  take_in(
      source, [](std::uint64_t) { return true; }, runtime);
}

std::unique_ptr<Checkpoint> TensorSnapshot::advance_while_encoded(TensorCheckpoint& source,
                                                                  const Runtime& runtime) {
  make_room(source, runtime);
  // Only then is each block sure to be coded against itself, and against no block that another thread
  // changes.
  const bool may_wait = previous_ && previous_->layout() == source.layout();
  take_in(
      source, [&](std::uint64_t block) { return !may_wait || !lacks(block); }, runtime);
  return std::make_unique<Incoming>(*this, source);
}

void TensorSnapshot::catch_up(TensorCheckpoint& source, const Runtime& runtime) {
  take_in(
      source, [this](std::uint64_t block) { return lacks(block); }, runtime);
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
