#include "memory/staged_update.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "kernels/checksum.h"
#include "memory/access_writes.h"
#include "memory/names.h"
#include "memory/tensor_patch.h"

namespace pulsepack {
namespace {

std::span<const std::uint64_t> part_for(const Item& item, std::span<const std::uint64_t> of_blocks) {
  return of_blocks.subspan(item.first_block, item.block_count);
}

void refuse_overlaps(std::vector<const TensorView*> views) {
  const auto start = [](const TensorView* view) { return reinterpret_cast<std::uintptr_t>(view->data); };
  std::erase_if(views, [](const TensorView* view) { return view->access || view->size == 0; });
  std::ranges::sort(views, {}, start);
  for (std::size_t i = 1; i < views.size(); ++i) {
    if (start(views[i - 1]) + views[i - 1]->size > start(views[i])) {
      fail(ErrorClass::usage, "tensors {} and {} overlap in memory; give one of them a copy of its own",
           quote(views[i - 1]->name), quote(views[i]->name));
    }
  }
}

}  // namespace

StagedUpdate::StagedUpdate(TensorCheckpoint tensors, const Runtime& runtime)
    : tensors_(std::move(tensors)),
      runtime_{.threads = runtime.threads},
      log_(tensors_.layout(), runtime),
      old_checksums_(tensors_.layout().block_count()),
      new_checksums_(old_checksums_.size()) {}

BlockPass StagedUpdate::pass(Verification verification) {
  return {.activity = "preparing",
          .hashing = verification,
          .in_parallel = [this](const VisitedBlock& visited) { record(visited); },
          .takes_changes = true};
}

void StagedUpdate::record(const VisitedBlock& visited) {
  new_checksums_[visited.block] = visited.checksum;
  if (visited.from_held) {
    const BlockChange change = visited.from_held->change;
    // A TensorAccess is promised ascending positions.
    log_.set(visited.block,
             tensors_.items()[visited.place.item].access ? ascending(change, visited.bytes) : change);
    old_checksums_[visited.block] = visited.from_held->old_checksum;
    return;
  }
  thread_local Bytes scratch;
  const ByteView old = tensors_.read(visited.block, Workers::grown(scratch, visited.place.size));
  const ElementFormat format = tensors_.layout().items()[visited.place.item].format;
  log_.set(visited.block, redo_of(find_changes(old, visited.bytes, format)));
  old_checksums_[visited.block] = log_.has(visited.block) ? checksum(old) : visited.checksum;
}

std::uint64_t StagedUpdate::old_checksum(std::size_t tensor) const {
  return checksum_of_list(part_for(tensors_.layout().items()[tensor], old_checksums_));
}

std::optional<TensorPatch> StagedUpdate::patch(std::size_t tensor) {
  if (unwritten_) fail(ErrorClass::usage, "the update is committed; take its patches before that");
  const Layout& layout = tensors_.layout();
  return make_patch(layout, tensor, log_, tensors_,
                    checksum_of_list(part_for(layout.items()[tensor], new_checksums_)));
}

// Each piece of memory once.
std::vector<std::uint64_t> StagedUpdate::blocks_to_commit() const {
  const Layout& layout = tensors_.layout();
  const ItemSet here = tensors_.tensor_items();
  std::map<TieKey, std::size_t> first_names;
  std::vector<const TensorView*> distinct;
  std::vector<std::uint64_t> blocks;
  for (std::size_t i = 0; i < here.size(); ++i) {
    if (!here[i]) continue;
    const TensorView& view = tensors_.items()[i];
    const Item& item = layout.items()[i];
    const std::size_t first = first_names.emplace(tie_key(view), i).first->second;
    if (!std::ranges::equal(part_for(item, new_checksums_),
                            part_for(layout.items()[first], new_checksums_))) {
      fail(ErrorClass::usage, "tensors {} and {} share memory, but their new values differ; untie them",
           quote(tensors_.items()[first].name), quote(view.name));
    }
    if (first != i) continue;
    distinct.push_back(&view);
    for (std::uint64_t block = item.first_block; block < item.first_block + item.block_count; ++block) {
      if (log_.has(block) && !view.writable)
        fail(ErrorClass::usage, "tensor {} has to change, but is read-only or overlaps another; give a copy",
             quote(view.name));
      blocks.push_back(block);
    }
  }
  refuse_overlaps(std::move(distinct));
  return blocks;
}

void StagedUpdate::check_block(std::uint64_t block, MutableByteView scratch) {
  if (checksum(tensors_.read(block, scratch)) == old_checksums_[block]) return;
  fail(ErrorClass::wrong_base, "tensor {} changed after the update was prepared; prepare it again",
       quote(tensors_.items()[tensors_.layout().place_of(block).item].name));
}

// Changing a block right after its check, while it is in cache, saves a second trip to memory. So that is
// done where it can be taken back. Removes those blocks from `blocks`.
void StagedUpdate::check_and_exchange(std::vector<std::uint64_t>& blocks, Workers& workers) {
  const Layout& layout = tensors_.layout();
  const auto memory_of = [&](std::uint64_t block) { return tensors_.memory_of(layout.place_of(block)); };
  // These go first, because a strided tensor may be another view of one that is about to change.
  workers.pool().for_each(blocks.size(), [&](unsigned worker, std::uint64_t i) {
    if (memory_of(blocks[i]).empty())
      check_block(blocks[i], workers.scratch(worker, layout.place_of(blocks[i]).size));
  });
  std::vector<std::uint8_t> exchanged(layout.block_count());
  try {
    workers.pool().for_each(blocks.size(), [&](unsigned, std::uint64_t i) {
      const MutableByteView memory = memory_of(blocks[i]);
      if (memory.empty()) return;
      check_block(blocks[i], {});
      exchanged[blocks[i]] = log_.exchange(blocks[i], memory) ? 1 : 0;
    });
  } catch (...) {
    for (const std::uint64_t block : blocks) {
      if (exchanged[block] != 0) log_.exchange(block, memory_of(block));
    }
    throw;
  }
  std::erase_if(blocks, [&](std::uint64_t block) { return exchanged[block] != 0; });
}

void StagedUpdate::write(const std::vector<std::uint64_t>& blocks, Workers& workers) {
  std::vector<ChangeLog::Buffer> buffers(workers.pool().size());
  workers.pool().for_each(blocks.size(), [&](unsigned worker, std::uint64_t i) {
    if (!log_.has(blocks[i])) return;
    const MutableByteView memory = tensors_.memory_of(tensors_.layout().place_of(blocks[i]));
    if (!memory.empty()) log_.get(blocks[i], buffers[worker]).apply_to(memory);
  });
  write_through_accesses(tensors_, log_, blocks, workers);
}

void StagedUpdate::commit(CommitCheck check) {
  Workers workers(runtime_);
  if (!unwritten_) {
    std::vector<std::uint64_t> blocks = blocks_to_commit();
    if (check == CommitCheck::checksums) check_and_exchange(blocks, workers);
    unwritten_ = std::move(blocks);
  }
  try {
    write(*unwritten_, workers);
  } catch (const std::exception& error) {
    fail(ErrorClass::torn, "the tensors are between two steps, because a write failed ({}); commit again",
         escape(error.what()));
  }
  unwritten_->clear();
  // A caller's loop holds this update until the next is prepared.
  log_.release();
}

}  // namespace pulsepack
