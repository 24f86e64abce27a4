#include "tensors/staged_update.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "kernels/checksum.h"
#include "tensors/names.h"
#include "tensors/tensor_patch.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kBlocksPerBatch = 64;
constexpr std::size_t kLargestWrite = 2 * kMiB;

// Changed blocks of one tensor that lie close together.
using BlockBatch = std::vector<std::uint64_t>;

std::vector<BlockBatch> batches_of(const TensorCheckpoint& tensors, const ChangeSet& changes,
                                   std::span<const std::uint64_t> blocks) {
  std::vector<BlockBatch> batches;
  std::size_t last_item = 0;
  for (const std::uint64_t block : blocks) {
    const std::size_t item = tensors.layout().place_of(block).item;
    if (!changes.has(block) || !tensors.items()[item].access) continue;
    if (batches.empty() || item != last_item || block - batches.back().front() >= kBlocksPerBatch)
      batches.emplace_back();
    batches.back().push_back(block);
    last_item = item;
  }
  return batches;
}

// Joins the sparse changes of neighbouring blocks, because on a GPU each write costs transfers and a kernel
// launch.
class JoinedWrite {
 public:
  explicit JoinedWrite(TensorAccess& access) : access_(access) {}

  void add(std::uint64_t offset, const BlockChange& change) {
    if (change.positions.empty()) return access_.write(offset, {}, change.values);
    const std::size_t width = change.values.size() / change.positions.size();
    const std::size_t count = positions_.size() + change.positions.size();
    if (count * (sizeof(std::uint32_t) + width) > kLargestWrite) flush();
    if (positions_.empty()) offset_ = offset;
    const auto shift = static_cast<std::uint32_t>((offset - offset_) / width);
    positions_.insert(positions_.end(), change.positions.begin(), change.positions.end());
    for (std::uint32_t& position : std::span(positions_).last(change.positions.size())) position += shift;
    append(values_, change.values);
  }

  void flush() {
    if (!positions_.empty()) access_.write(offset_, positions_, values_);
    positions_.clear();
    values_.clear();
  }

 private:
  TensorAccess& access_;
  std::uint64_t offset_ = 0;
  std::vector<std::uint32_t> positions_;
  Bytes values_;
};

// `blocks` ascend. Skips those in host memory.
void write_through_accesses(const TensorCheckpoint& tensors, const ChangeSet& changes,
                            std::span<const std::uint64_t> blocks, Workers& workers) {
  const Layout& layout = tensors.layout();
  const std::vector<BlockBatch> batches = batches_of(tensors, changes, blocks);
  workers.pool().for_each(batches.size(), [&](unsigned, std::uint64_t i) {
    JoinedWrite write(*tensors.items()[layout.place_of(batches[i].front()).item].access);
    ChangeStorage::Buffer buffer;
    for (const std::uint64_t block : batches[i])
      write.add(layout.place_of(block).item_offset, changes.get(block, buffer));
    write.flush();
  });
}

void refuse_overlaps(std::vector<const TensorView*> views) {
  const auto start = [](const TensorView* view) { return reinterpret_cast<std::uintptr_t>(view->data); };
  std::erase_if(views, [](const TensorView* view) {
    return view->size == 0 || (view->access && !view->access->is_contiguous());
  });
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
      runtime_{.threads = runtime.threads, .on_notice = runtime.on_notice},
      log_(tensors_.layout(), runtime) {}

BlockPass StagedUpdate::pass(Verification verification) {
  const auto record = [this](const Block& block) {
    // A TensorAccess is promised ascending positions.
    changes_.record(block, tensors_, tensors_.items()[block.place.item].access != nullptr);
  };
  return {.activity = "preparing",
          .hashing = verification,
          .process = record,
          .takes_changes = true,
          .skips_plain_hashes = true};
}

std::optional<TensorPatch> StagedUpdate::patch(std::size_t tensor) {
  if (unwritten_) fail(ErrorClass::usage, "the update is committed; take its patches before that");
  return make_patch(tensors_.layout(), tensor, changes_, tensors_);
}

std::optional<TensorPatch> StagedUpdate::whole(std::size_t tensor) {
  if (unwritten_) fail(ErrorClass::usage, "the update is committed; take its patches before that");
  if (tensors_.items()[tensor].dtype.empty()) return std::nullopt;
  return make_dense_patch(tensors_.layout(), tensor, changes_, tensors_);
}

// Checks that the tensors can be written, and lists their blocks. Tied tensors are listed once.
std::vector<std::uint64_t> StagedUpdate::blocks_to_commit() const {
  const Layout& layout = tensors_.layout();
  const ItemSet in_memory = tensors_.tensor_items();
  std::map<TieKey, std::size_t> first_with_memory;
  std::vector<const TensorView*> distinct;
  std::vector<std::uint64_t> blocks;
  for (std::size_t i = 0; i < in_memory.size(); ++i) {
    if (!in_memory[i]) continue;
    const TensorView& view = tensors_.items()[i];
    const Item& item = layout.items()[i];
    const std::size_t first = first_with_memory.emplace(tie_key(view), i).first->second;
    if (first != i && changes_.new_checksum(i) != changes_.new_checksum(first)) {
      fail(ErrorClass::usage, "tensors {} and {} share memory, but their new values differ; untie them",
           quote(tensors_.items()[first].name), quote(view.name));
    }
    if (first != i) continue;
    distinct.push_back(&view);
    for (std::uint64_t block = item.first_block; block < item.first_block + item.block_count; ++block) {
      if (changes_.has(block) && !view.writable)
        fail(ErrorClass::usage, "tensor {} has to change, but is read-only; give a copy", quote(view.name));
      blocks.push_back(block);
    }
  }
  refuse_overlaps(std::move(distinct));
  return blocks;
}

void StagedUpdate::check_block(std::uint64_t block, std::uint64_t found) const {
  if (found == changes_.old_block_checksum(block)) return;
  fail(ErrorClass::wrong_base, "tensor {} changed after the update was prepared; prepare it again",
       quote(tensors_.items()[tensors_.layout().place_of(block).item].name));
}

// Checks each block's checksum and, while it is in cache, applies its change if that can be undone. Undoes
// all of them if a check fails. Removes the changed blocks from `blocks`.
void StagedUpdate::check_and_exchange(std::vector<std::uint64_t>& blocks, Workers& workers) {
  const Layout& layout = tensors_.layout();
  const auto memory_of = [&](std::uint64_t block) { return tensors_.memory_of(layout.place_of(block)); };
  // These go first, because a strided tensor may be another view of one that is about to change.
  BlockSet elsewhere(layout);
  for (const std::uint64_t block : blocks) {
    if (memory_of(block).empty()) elsewhere.append(block, 1);
  }
  const DigestTable found = run_pass(elsewhere, tensors_, workers, {"checking", Verification::checksum});
  for (std::uint64_t i = 0; i < elsewhere.size(); ++i)
    check_block(elsewhere[i], found.find(elsewhere[i])->checksum);
  std::vector<std::uint8_t> exchanged(layout.block_count());
  try {
    workers.pool().for_each(blocks.size(), [&](unsigned, std::uint64_t i) {
      const MutableByteView memory = memory_of(blocks[i]);
      if (memory.empty()) return;
      check_block(blocks[i], checksum(memory));
      exchanged[blocks[i]] = changes_.has(blocks[i]) && log_.exchange(blocks[i], memory) ? 1 : 0;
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
    if (!changes_.has(blocks[i])) return;
    const MutableByteView memory = tensors_.memory_of(tensors_.layout().place_of(blocks[i]));
    if (!memory.empty()) changes_.get(blocks[i], buffers[worker]).apply_to(memory);
  });
  write_through_accesses(tensors_, changes_, blocks, workers);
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
  // Free the log now, because callers tend to keep this update until they have prepared the next.
  log_.release();
}

}  // namespace pulsepack
