#include "publish/snapshot.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/huge_pages.h"
#include "pipeline/change_log.h"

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
    memory_ = {shares_tensors != nullptr ? shares_tensors->memory_[0] : allocate_bytes(sizes_[0]),
               allocate_bytes(sizes_[1])};
  }

  std::uint64_t tensor_blocks() const { return layout_->items()[layout_->item_of_file(0)].first_block; }

  MutableByteView memory_of(std::uint64_t block) const {
    if (offsets_[block] == kAbsent) fail(ErrorClass::wrong_base, "this rank has no copy of block {}", block);
    return {memory_.at(part_of(block)).get() + offsets_[block], layout_->place_of(block).size};
  }

  const Layout& layout() const override { return *layout_; }
  ByteView read(std::uint64_t block, MutableByteView /*scratch*/) override { return memory_of(block); }
  const BlockDigest* known_digest(std::uint64_t block) const override { return digests_.find(block); }
  void keep_digests(const DigestTable& digests) override { digests_ = digests; }

 private:
  static constexpr std::uint64_t kAbsent = UINT64_MAX;

  std::size_t part_of(std::uint64_t block) const { return block < tensor_blocks() ? 0 : 1; }

  std::shared_ptr<const Layout> layout_;
  std::vector<std::uint64_t> offsets_;
  std::array<std::uint64_t, 2> sizes_{};  // of the tensors' part, and of the files'
  std::array<std::shared_ptr<std::uint8_t>, 2> memory_;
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
    if (!undo_log.has(block)) return copy->memory_of(block);
    thread_local ChangeLog::Buffer buffer;
    kernels().copy_bytes(copy->memory_of(block), scratch.data());
    undo_log.get(block, buffer).apply_to(scratch);
    return scratch;
  }

  void note_changes(std::uint64_t block, const Changes& changes) override {
    if (block >= is_updated.size() || is_updated[block] != 0) return;
    undo_log.set(block, undo_of(changes));
    redo_of(changes).apply_to(copy->memory_of(block));
    is_updated[block] = 1;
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
    return snapshot_.is_pending(block) ? source_.read(block, scratch) : snapshot_.current_->memory_of(block);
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
  TensorSnapshot& snapshot_;
  TensorCheckpoint& source_;
};

void TensorSnapshot::begin_advance(TensorCheckpoint& source, const BlockSet& blocks, const Runtime& runtime) {
  source.expect_changes();
  undo();
  auto next = std::make_shared<Copy>(source.shared_layout(), blocks);
  const bool in_place = current_ && next->has_same_tensor_blocks(*current_);
  // With other tensors, the old copy is freed before the new one is made.
  if (!in_place) current_.reset();
  next->allocate(current_.get());
  if (in_place) previous_ = std::make_shared<Previous>(current_, runtime);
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
  const auto copy = [&](const Block& block) {
    const MutableByteView memory = current_->memory_of(block.number);
    if (is_pending(block.number)) {
      const ElementFormat format = source.layout().items()[block.place.item].format;
      previous_->note_changes(block.number, find_changes(memory, block.bytes, format));
    } else {
      kernels().copy_bytes(block.bytes, memory.data());
    }
  };
  try {
    run_pass(blocks, source, workers, {"capturing", std::nullopt, copy});
  } catch (...) {
    undo();
    throw;
  }
}

void TensorSnapshot::advance(TensorCheckpoint& source, const BlockSet& blocks, Workers& workers) {
  begin_advance(source, blocks, workers.runtime());
  copy_blocks(source, blocks, workers);
}

std::unique_ptr<Checkpoint> TensorSnapshot::advance_while_encoded(TensorCheckpoint& source,
                                                                  Workers& workers) {
  const Layout& layout = source.layout();
  const BlockSet all(layout, all_items(layout));
  begin_advance(source, all, workers.runtime());
  // With another layout, a block might be encoded against one that another thread is updating.
  const bool can_defer = previous_ && previous_->layout() == layout;
  copy_blocks(source, can_defer ? blocks_where_pending_is(false, layout) : all, workers);
  return std::make_unique<Incoming>(*this, source);
}

void TensorSnapshot::catch_up(TensorCheckpoint& source, Workers& workers) {
  copy_blocks(source, blocks_where_pending_is(true, source.layout()), workers);
}

Checkpoint* TensorSnapshot::advanced() const { return is_advanced_ ? current_.get() : nullptr; }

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
    for (std::uint64_t block = 0; block < previous->layout().block_count(); ++block) {
      if (previous->undo_log.has(block))
        previous->undo_log.get(block, buffer).apply_to(previous->copy->memory_of(block));
    }
    current_ = previous->copy;
  } catch (const std::exception&) {
    manifest_.reset();
  }
}

}  // namespace pulsepack
