#include "publish/snapshot.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "device/batch.h"
#include "pipeline/change_log.h"
#include "publish/copy_memory.h"

namespace pulsepack {

// Some blocks of a checkpoint in memory. The tensors' blocks have their own allocation, which the copies of
// consecutive steps share.
class TensorSnapshot::Copy final : public Checkpoint {
 public:
  Copy(std::shared_ptr<const Layout> layout, const BlockSet& blocks)
      : layout_(std::move(layout)), offsets_(layout_->block_count(), kAbsent) {
    constexpr std::uint64_t kCacheLine = 64;
    for (std::uint64_t i = 0; i < blocks.size(); ++i) {
      std::uint64_t& end = sizes_.at(part_of(blocks[i]));
      offsets_[blocks[i]] =
          std::exchange(end, end + divide_up(layout_->place_of(blocks[i]).size, kCacheLine) * kCacheLine);
    }
  }

  bool has_same_tensor_blocks(const Copy& other) const {
    const auto are_alike = [](const TensorEntry& a, const TensorEntry& b) {
      return std::tie(a.name, a.dtype, a.shape, a.size) == std::tie(b.name, b.dtype, b.shape, b.size);
    };
    return std::ranges::equal(layout_->tensors(), other.layout_->tensors(), are_alike) &&
           std::ranges::equal(std::span(offsets_).first(tensor_blocks()),
                              std::span(other.offsets_).first(tensor_blocks()));
  }

  void allocate(const Copy* shares_tensors) {
    memory_ = {
        shares_tensors != nullptr ? shares_tensors->memory_[0] : std::make_shared<CopyMemory>(sizes_[0]),
        std::make_shared<CopyMemory>(sizes_[1])};
  }

  std::uint64_t tensor_blocks() const { return layout_->items()[layout_->item_of_file(0)].first_block; }
  CopyMemory& tensor_memory() const { return *memory_[0]; }

  void write(std::uint64_t block, BlockChange change) {
    memory_of(block).write(offset_of(block), layout_->place_of(block).size, change);
  }

  // Has a block that a device has made copied within that device. False if the copy is somewhere else.
  bool write_later(std::uint64_t block, const BatchBlock& made, std::function<void()> done) const {
    const std::optional<DeviceBlock> to = memory_of(block).on_device(offset_of(block));
    return to && !to->is_pinned && made.copy_later(*to->start.device, to->start.address, std::move(done));
  }

  const Layout& layout() const override { return *layout_; }
  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    return memory_of(block).read(offset_of(block), scratch);
  }
  Device* device_of(std::uint64_t block) const override { return memory_of(block).device(); }
  std::optional<DeviceBlock> on_device(std::uint64_t block, EditRoom& /*room*/) override {
    return memory_of(block).on_device(offset_of(block));
  }
  const BlockDigest* known_digest(std::uint64_t block) const override { return digests_.find(block); }
  void keep_digests(const DigestTable& digests) override { digests_ = digests; }

 private:
  static constexpr std::uint64_t kAbsent = UINT64_MAX;

  std::size_t part_of(std::uint64_t block) const { return block < tensor_blocks() ? 0 : 1; }
  CopyMemory& memory_of(std::uint64_t block) const { return *memory_.at(part_of(block)); }
  std::uint64_t offset_of(std::uint64_t block) const {
    if (offsets_[block] == kAbsent) fail(ErrorClass::wrong_base, "this rank has no copy of block {}", block);
    return offsets_[block];
  }

  std::shared_ptr<const Layout> layout_;
  std::vector<std::uint64_t> offsets_;
  std::array<std::uint64_t, 2> sizes_{};  // of the tensors' part, and of the files'
  std::array<std::shared_ptr<CopyMemory>, 2> memory_;
  DigestTable digests_;
};

// The previous step. It reads the shared allocation, and applies the undo log to blocks that were updated.
class TensorSnapshot::Previous final : public Checkpoint {
 public:
  Previous(std::shared_ptr<Copy> old, const Runtime& runtime)
      : copy(std::move(old)), undo_log(copy->layout(), runtime), is_updated(copy->tensor_blocks()) {}

  const Layout& layout() const override { return copy->layout(); }
  const BlockDigest* known_digest(std::uint64_t block) const override { return copy->known_digest(block); }

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    const ByteView bytes = copy->read(block, scratch);
    if (!undo_log.has(block)) return bytes;
    if (bytes.data() != scratch.data()) kernels().copy_bytes(bytes, scratch.data());
    undo_of_block(block).apply_to(scratch);
    return scratch;
  }

  std::optional<DeviceBlock> on_device(std::uint64_t block, EditRoom& room) override {
    std::optional<DeviceBlock> made = copy->on_device(block, room);
    if (!made || !undo_log.has(block)) return made;
    const BlockChange undo = undo_of_block(block);
    const std::optional<EditTask> task = undo.positions.empty() ? std::nullopt : room.add(undo);
    if (!task) return std::nullopt;
    made->edits.push_back({*task});
    return made;
  }

  // The undo log comes first. It does no harm to a block that a failure leaves as it was.
  void note_changes(std::uint64_t block, const Changes& changes, const BatchBlock* made) override {
    if (block >= is_updated.size() || is_updated[block] != 0) return;
    undo_log.set(block, undo_of(changes));
    const auto mark_updated = [this, block] { is_updated[block] = 1; };
    if (made != nullptr && !changes.positions.empty() && copy->write_later(block, *made, mark_updated))
      return;
    copy->write(block, redo_of(changes));
    mark_updated();
  }

  // Valid until this thread's next call.
  BlockChange undo_of_block(std::uint64_t block) const {
    thread_local ChangeLog::Buffer buffer;
    return undo_log.get(block, buffer);
  }

  std::shared_ptr<Copy> copy;
  ChangeLog undo_log;
  std::vector<std::uint8_t> is_updated;  // for each block of a tensor
};

// The new step while it is being copied: pending blocks come from the caller's tensors.
class TensorSnapshot::Incoming final : public Checkpoint {
 public:
  Incoming(TensorSnapshot& snapshot, TensorCheckpoint& source) : snapshot_(snapshot), source_(source) {}

  const Layout& layout() const override { return source_.layout(); }
  const BlockDigest* known_digest(std::uint64_t block) const override {
    return snapshot_.current_->known_digest(block);
  }

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    return holder_of(block).read(block, scratch);
  }
  Device* device_of(std::uint64_t block) const override { return holder_of(block).device_of(block); }
  std::optional<DeviceBlock> on_device(std::uint64_t block, EditRoom& room) override {
    return holder_of(block).on_device(block, room);
  }

  ByteView unsettled(std::uint64_t block) override {
    return snapshot_.is_pending(block) ? source_.unsettled(block) : ByteView();
  }

  // Drops the digests of pending blocks, because the caller's bytes may change before they are copied.
  void keep_digests(const DigestTable& digests) override {
    DigestTable of_copy;
    for (const auto& [block, digest] : digests.blocks()) {
      if (!snapshot_.is_pending(block)) of_copy.set(block, digest);
    }
    snapshot_.current_->keep_digests(of_copy);
  }

 private:
  BlockSource& holder_of(std::uint64_t block) const {
    if (snapshot_.is_pending(block)) return source_;
    return *snapshot_.current_;
  }

  TensorSnapshot& snapshot_;
  TensorCheckpoint& source_;
};

bool TensorSnapshot::fits(const Copy& next) const {
  return current_ && !current_->tensor_memory().is_lost() && next.has_same_tensor_blocks(*current_);
}

void TensorSnapshot::begin_advance(TensorCheckpoint& source, const BlockSet& blocks, Workers& workers) {
  source.expect_changes();
  undo();
  auto next = std::make_shared<Copy>(source.shared_layout(), blocks);
  const bool in_place = fits(*next);
  // With other tensors, the old copy is freed before the new one is made.
  if (!in_place) current_.reset();
  next->allocate(current_.get());
  next->tensor_memory().settle(source, blocks, place_, !in_place, workers);
  if (in_place) previous_ = std::make_shared<Previous>(current_, workers.runtime());
  current_ = std::move(next);
  is_advanced_ = true;
}

bool TensorSnapshot::is_pending(std::uint64_t block) const {
  return previous_ && block < previous_->is_updated.size() && previous_->is_updated[block] == 0;
}

BlockSet TensorSnapshot::blocks_where_pending_is(bool value, const Layout& layout) const {
  BlockSet blocks(layout);
  for (std::uint64_t block = 0; block < layout.block_count(); ++block) {
    if (is_pending(block) == value) blocks.append(block, 1);
  }
  return blocks;
}

void TensorSnapshot::copy_blocks(TensorCheckpoint& source, const BlockSet& blocks, Workers& workers) {
  Spans pending;
  for (std::uint64_t i = 0; i < blocks.size(); ++i) {
    if (is_pending(blocks[i])) append_span(pending, {blocks[i], 1, blocks[i]});
  }
  const auto copy = [&](const Block& block) {
    if (!is_pending(block.number)) return current_->write(block.number, {{}, block.bytes});
    const ElementFormat format = source.layout().items()[block.place.item].format;
    const Changes* listed = block.listed_changes();
    previous_->note_changes(block.number,
                            listed != nullptr ? *listed : find_changes(block.base, block.bytes, format),
                            block.on_device);
  };
  try {
    run_pass(blocks, source, workers,
             {.activity = "capturing",
              .hashing = std::nullopt,
              .process = copy,
              .takes_changes = true,
              .base = previous_.get(),
              .base_spans = &pending});
  } catch (...) {
    undo();
    throw;
  }
}

void TensorSnapshot::advance(TensorCheckpoint& source, const BlockSet& blocks, Workers& workers) {
  begin_advance(source, blocks, workers);
  copy_blocks(source, blocks, workers);
}

std::unique_ptr<Checkpoint> TensorSnapshot::advance_while_encoded(TensorCheckpoint& source,
                                                                  Workers& workers) {
  const Layout& layout = source.layout();
  const BlockSet all(layout, all_items(layout));
  begin_advance(source, all, workers);
  // With another layout, a block might be encoded against one that another thread is updating.
  const bool can_defer = previous_ && previous_->layout() == layout;
  copy_blocks(source, can_defer ? blocks_where_pending_is(false, layout) : all, workers);
  return std::make_unique<Incoming>(*this, source);
}

void TensorSnapshot::catch_up(TensorCheckpoint& source, Workers& workers) {
  copy_blocks(source, blocks_where_pending_is(true, source.layout()), workers);
}

void TensorSnapshot::keep_if_fit(const TensorCheckpoint& source, const BlockSet& blocks) {
  undo();
  if (!fits(Copy(source.shared_layout(), blocks))) current_.reset();
}

void TensorSnapshot::replace(TensorCheckpoint& source, const BlockSet& blocks, const Digest& manifest,
                             const DigestTable& digests, Workers& workers) {
  begin_advance(source, blocks, workers);
  previous_.reset();
  copy_blocks(source, blocks, workers);
  current_->keep_digests(digests);
  keep(manifest);
}

Checkpoint* TensorSnapshot::advanced() const { return is_advanced_ ? current_.get() : nullptr; }

std::shared_ptr<Checkpoint> TensorSnapshot::previous(const Digest& manifest) const {
  if (manifest_ != manifest) return nullptr;
  if (is_advanced_) return previous_;
  return current_;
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
    for (std::uint64_t block = 0; block < previous->layout().block_count(); ++block) {
      if (previous->undo_log.has(block)) previous->copy->write(block, previous->undo_of_block(block));
    }
    current_ = previous->copy;
  } catch (const std::exception&) {
    manifest_.reset();
  }
}

}  // namespace pulsepack
