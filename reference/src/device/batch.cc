#include "device/batch.h"

#include "codec/block_encoder.h"
#include "codec/residual_encoder.h"

namespace pulsepack {
namespace {

using Blocks = std::span<BatchBlock* const>;

// A block or a base that is made in the scratch memory.
struct Made {
  BatchBlock* block;
  const DeviceBlock* recipe;
  DeviceAddress address;
};

bool is_usable_in_place(const DeviceBlock& recipe, std::uint32_t size) {
  return recipe.edits.empty() && !recipe.start.is_f32 && !recipe.is_pinned && !recipe.may_change &&
         recipe.start.address % kVectorSize == 0 && size % kVectorSize == 0;
}

// Gives addresses to the first blocks, as far as the scratch memory goes.
Blocks place_blocks(Workspace& workspace, Blocks blocks, std::vector<Made>& made) {
  std::uint64_t used = 0;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    BatchBlock& block = *blocks[i];
    const std::uint64_t room = in_whole_vectors(block.size);
    const unsigned copies = (is_usable_in_place(block.recipe, block.size) ? 0 : 1) +
                            (!block.base || is_usable_in_place(*block.base, block.size) ? 0 : 1);
    if (copies > 0 && (used + copies * room > workspace.scratch_size() || workspace.scratch() == 0))
      return blocks.first(i);
    const auto place = [&](const DeviceBlock& recipe) {
      if (is_usable_in_place(recipe, block.size)) return recipe.start.address;
      used += room;
      return made.emplace_back(Made{&block, &recipe, workspace.scratch() + used - room}).address;
    };
    block.maker = &workspace.device();
    block.address = place(block.recipe);
    if (block.base) block.base_address = place(*block.base);
  }
  return blocks;
}

class Checksums {
 public:
  explicit Checksums(std::size_t most) { tasks_.reserve(most); }

  void add(DeviceAddress block, std::uint32_t size) {
    ChecksumTask& task = tasks_.emplace_back(ChecksumTask{block, size});
    std::memcpy(task.secret.data(), RunningChecksum::secret(), sizeof(task.secret));
  }
  void run(Workspace& workspace) { workspace.run(tasks_); }
  // In the order in which they were added.
  Xxh3 take() {
    ChecksumTask& task = tasks_[taken_++];
    return task.running.finish(
        ByteView(task.ending).first(std::min<std::size_t>(task.size, task.ending.size())), task.size);
  }

 private:
  std::vector<ChecksumTask> tasks_;
  std::size_t taken_ = 0;
};

void make_blocks(Workspace& workspace, std::vector<Made> made) {
  std::vector<GatherTask> gathers;
  for (const auto& [block, recipe, address] : made) {
    gathers.push_back({recipe->start.address, address, block->size, 0, recipe->start.is_f32});
    if (recipe->is_pinned) workspace.device().add_traffic(block->size);
  }
  workspace.run(gathers);
  for (std::size_t round = 0;; ++round) {
    std::erase_if(made, [&](const Made& it) { return round >= it.recipe->edits.size(); });
    if (made.empty()) return;
    std::vector<EditTask> edits;
    edits.reserve(made.size());
    Checksums checksums(made.size());
    for (const auto& [block, recipe, address] : made) {
      EditTask& task = edits.emplace_back(recipe->edits[round].task);
      task.block = address;
      task.size = block->size;
      if (recipe->edits[round].checksum) checksums.add(address, block->size);
    }
    workspace.run(edits);
    checksums.run(workspace);
    for (std::size_t i = 0; i < made.size(); ++i) {
      const std::optional<std::uint64_t> expected = made[i].recipe->edits[round].checksum;
      const Xxh3 found = expected ? checksums.take() : Xxh3{};
      BatchBlock& block = *made[i].block;
      if (made[i].recipe == &block.recipe) block.checksums.block = found;
      if ((expected && found.checksum != *expected) || edits[i].has_bad_rank) block.is_made = false;
    }
  }
}

// The encoder may read plain bytes as wider elements, and must find the same ones as on the host.
void guess_formats(Workspace& workspace, Blocks blocks) {
  workspace.clear_arena();
  std::vector<GatherTask> tasks;
  std::vector<std::pair<BatchBlock*, ByteView>> samples;
  for (BatchBlock* block : blocks) {
    const FormatSample plan = plan_format_sample(block->size, block->format);
    if (plan.size == 0) continue;
    const ArenaRange sample = workspace.take(plan.size);
    tasks.push_back({block->address, sample.address, plan.size, plan.stride});
    samples.emplace_back(block, sample.host);
  }
  workspace.run(tasks);
  workspace.download_taken();
  for (const auto& [block, sample] : samples) block->format = guess_format(sample, 4, block->size);
}

// Returns a task for each block, which says only how many changes it has, and their classes.
std::vector<ListTask> count_changes(Workspace& workspace, Blocks blocks, Listing listing) {
  workspace.clear_arena();
  std::vector<CountTask> counts;
  std::vector<ConstIndexList> histograms;
  for (const BatchBlock* block : blocks) {
    const ClassWindow window{block->format.width, block->format.exponent_bits};
    ArenaRange histogram;
    if (listing == Listing::ranked && window.exponent_bits > 0)
      histogram = workspace.take(sizeof(std::uint32_t) << window.exponent_bits);
    counts.push_back({block->base_address, block->address, block->size, window, histogram.address});
    histograms.emplace_back(reinterpret_cast<const std::uint32_t*>(histogram.host.data()),
                            histogram.host.size() / sizeof(std::uint32_t));
  }
  workspace.run(counts);
  workspace.download_taken();
  std::vector<ListTask> lists;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    CountTask& task = counts[i];
    if (!histograms[i].empty()) place_window(histograms[i], task.count, task.window);
    lists.push_back({task.base, task.block, task.size, task.window, task.count});
  }
  return lists;
}

// Gives the task and the block their lists in the arena, unless the block itself is smaller. False if the
// arena is full.
bool place_lists(Workspace& workspace, BatchBlock& block, Listing listing, ListTask& task,
                 std::vector<GatherTask>& gathers) {
  const std::uint64_t index_size = std::uint64_t{task.room} * sizeof(std::uint32_t);
  const std::uint64_t value_size = std::uint64_t{task.room} * task.window.width;
  const bool is_encoded = listing >= Listing::to_encode && task.room > 0;
  const std::uint64_t olds_size = listing != Listing::redo ? value_size : 0;
  const std::uint64_t ranks_size = is_encoded ? index_size : 0;
  const std::uint64_t first_size = is_encoded ? likely_prefix_size(block.size, block.format, task.room) : 0;
  const std::uint64_t size = index_size + value_size + olds_size + ranks_size + first_size;
  if (size >= block.size && task.room > 0) return true;
  if (size + 5 * kVectorSize > workspace.arena_left()) return false;

  const auto take = [&](std::uint64_t bytes, DeviceAddress& address) {
    const ArenaRange range = workspace.take(bytes);
    if (bytes > 0) address = range.address;
    return range.host;
  };
  const auto as_indexes = [](ByteView bytes) {
    return ConstIndexList(reinterpret_cast<const std::uint32_t*>(bytes.data()),
                          bytes.size() / sizeof(std::uint32_t));
  };
  block.changes = {.format = block.format,
                   .positions = as_indexes(take(index_size, task.positions)),
                   .olds = take(olds_size, task.olds),
                   .news = take(value_size, task.news),
                   .ranks = as_indexes(take(task.window.classes > 1 ? ranks_size : 0, task.ranks)),
                   .size = block.size};
  if (first_size > 0) {
    gathers.push_back({block.address, 0, static_cast<std::uint32_t>(first_size)});
    block.first_bytes = take(first_size, gathers.back().to);
  }
  return true;
}

// Returns the first blocks, as far as the arena goes.
Blocks compare_blocks(Workspace& workspace, Blocks blocks, Listing listing) {
  std::vector<BatchBlock*> compared;
  std::ranges::copy_if(blocks, std::back_inserter(compared),
                       [](const BatchBlock* block) { return block->is_made && block->base; });
  if (listing >= Listing::to_encode) guess_formats(workspace, compared);
  std::vector<ListTask> counted = count_changes(workspace, compared, listing);

  workspace.clear_arena();
  std::vector<ListTask> lists;
  std::vector<BatchBlock*> listed;
  std::vector<GatherTask> gathers;
  for (std::size_t i = 0; i < compared.size(); ++i) {
    if (!place_lists(workspace, *compared[i], listing, counted[i], gathers)) {
      blocks = {blocks.begin(), std::ranges::find(blocks, compared[i])};
      break;
    }
    if (counted[i].positions == 0) continue;
    lists.push_back(counted[i]);
    listed.push_back(compared[i]);
  }
  workspace.run(lists);
  workspace.run(gathers);
  workspace.download_taken();
  // The two counts differ only if somebody wrote to the memory in between.
  for (std::size_t i = 0; i < lists.size(); ++i) listed[i]->is_made = lists[i].count == lists[i].room;
  return blocks;
}

void take_checksums(Workspace& workspace, Blocks blocks) {
  // The last edit has checked the block already.
  const auto known = [](const DeviceBlock& recipe) {
    return !recipe.edits.empty() && recipe.edits.back().checksum;
  };
  Checksums checksums(2 * blocks.size());
  for (const BatchBlock* block : blocks) {
    if (!known(block->recipe)) checksums.add(block->address, block->size);
    if (block->base) checksums.add(block->base_address, block->size);
  }
  checksums.run(workspace);
  for (BatchBlock* block : blocks) {
    if (!known(block->recipe)) block->checksums.block = checksums.take();
    if (block->base) block->checksums.base = checksums.take().checksum;
  }
}

void take_hashes(Workspace& workspace, Blocks blocks) {
  std::vector<HashTask> tasks;
  tasks.reserve(blocks.size());
  for (const BatchBlock* block : blocks) tasks.push_back({block->address, block->size});
  workspace.run(tasks);
  for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i]->leaves = tasks[i].leaves;
}

}  // namespace

ByteView BatchBlock::read(MutableByteView scratch) const {
  if (scratch.size() <= first_bytes.size()) return first_bytes.first(scratch.size());
  maker->read(address, scratch);
  return scratch;
}

bool BatchBlock::copy_later(const Device& device, DeviceAddress to, std::function<void()> done) const {
  if (&device != maker) return false;
  copy_to = to;
  on_copied = std::move(done);
  return true;
}

std::size_t run_batch(Workspace& workspace, ByteView edits, Blocks blocks, const BatchRequest& request) {
  std::vector<Made> made;
  blocks = place_blocks(workspace, blocks, made);
  if (blocks.empty()) return 0;
  workspace.upload(edits);
  make_blocks(workspace, std::move(made));
  blocks = compare_blocks(workspace, blocks, request.listing);
  if (request.checksums) take_checksums(workspace, blocks);
  if (request.hashes) take_hashes(workspace, blocks);
  return blocks.size();
}

void end_batch(Workspace& workspace, Blocks blocks) {
  std::vector<GatherTask> copies;
  for (const BatchBlock* block : blocks) {
    if (block->on_copied) copies.push_back({block->address, block->copy_to, block->size});
  }
  workspace.run(copies);
  for (const BatchBlock* block : blocks) {
    if (block->on_copied) block->on_copied();
  }
}

}  // namespace pulsepack
