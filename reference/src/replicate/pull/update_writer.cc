#include "replicate/pull/update_writer.h"

#include "kernels/checksum.h"
#include "pulsepack/error.h"

namespace pulsepack {

UpdateWriter::UpdateWriter(const UpdateContext& context, Update& update)
    : context_(context),
      update_(update),
      planned_(update.plan.actions),
      in_place_(update.layout(), context.folder.directory()),
      staged_([this](std::uint32_t file) {
        return File::open_for_update(context_.folder.staged(update_.plan.next.files[file].path));
      }),
      has_content_(update.layout().files().size()),
      journal_(context.folder.prepared_journal()),
      old_blocks_(context.workers.pool().size()),
      positions_(context.workers.pool().size()),
      slots_(context.workers.pool().window()) {
  create_staged_files();
}

void UpdateWriter::create_staged_files() {
  const Layout& layout = update_.layout();
  std::vector<std::uint32_t> files;
  std::set<fs::path> usable;
  for (std::uint32_t file = 0; file < layout.files().size(); ++file) {
    if (!update_.items[layout.item_of_file(file)] || update_.action_of(file) != FileAction::replace ||
        layout.files()[file].kind == FileKind::empty_directory) {
      continue;
    }
    files.push_back(file);
    const fs::path path = context_.folder.staged(layout.files()[file].path);
    has_content_[file] =
        type_at(path) == fs::file_type::regular && status_of(path).value_or(FileStatus{}).links == 1;
    if (has_content_[file]) usable.insert(path);
  }
  remove_entries_except(context_.folder.staging(), usable);
  for (const std::uint32_t file : files)
    staged_.get(update_.owned_index[file])->resize(layout.file_size(file));
}

void UpdateWriter::restart() {
  journal_ = JournalWriter(context_.folder.prepared_journal());
  update_.plan.actions = planned_;
  update_.plan.patch_count = 0;
  update_.patches.assign(update_.items.size(), {});
  old_checksums_.clear();
}

BlockPass UpdateWriter::pass() {
  const auto in_parallel = [this](const VisitedBlock& visited) {
    const std::uint32_t file = update_.owned_index[visited.place.file];
    if (planned_[file] == FileAction::replace) {
      const std::shared_ptr<const File> staged = staged_.get(file);
      staged->write_at(visited.place.file_offset, visited.bytes);
      staged->start_writeback(visited.place.file_offset, visited.place.size);
    } else {
      compare(visited);
    }
  };
  const auto in_order = [this](const VisitedBlock& visited) {
    if (planned_[update_.owned_index[visited.place.file]] == FileAction::replace) {
      has_content_[visited.place.file] = true;
    } else {
      record(visited);
    }
  };
  return {"pulling", context_.options.verification, in_parallel, in_order};
}

// The comparison is with what the file holds now, wherever the new bytes came from. That mends damage too.
void UpdateWriter::compare(const VisitedBlock& visited) {
  const BlockPlace& place = visited.place;
  const unsigned width = update_.layout().items()[place.item].format.width;
  Slot& slot = slots_[visited.slot];
  ConstIndexList positions;
  if (visited.from_held) {
    positions = ascending(visited.from_held->change, visited.bytes).positions;
    slot.old_checksum = visited.from_held->old_checksum;
  } else {
    std::vector<std::uint32_t>& found = positions_[visited.worker];
    found.resize(std::max(found.size(), place.size / width));
    const ByteView old =
        in_place_.read(visited.block, Workers::grown(old_blocks_[visited.worker], place.size));
    positions = {found.data(), kernels().find_changes(old, visited.bytes, width, found.data())};
    slot.old_checksum = positions.empty() ? visited.checksum : checksum(old);
  }
  slot.differs = !positions.empty();
  if (!slot.differs) return;
  slot.patch.encode({.result_checksum = visited.checksum,
                     .offset = place.file_offset,
                     .file = update_.owned_index[place.file],
                     .size = static_cast<std::uint32_t>(place.size),
                     .width = width},
                    visited.bytes, positions);
}

void UpdateWriter::record(const VisitedBlock& visited) {
  const Slot& slot = slots_[visited.slot];
  ItemPatches& patches = update_.patches[visited.place.item];
  old_checksums_.push_back(slot.old_checksum);
  if (old_checksums_.size() == update_.layout().items()[visited.place.item].block_count) {
    patches.old_checksum = checksum_of_list(old_checksums_);
    old_checksums_.clear();
  }
  if (!slot.differs) return;
  if (patches.count++ == 0) patches.offset = journal_.size();
  patches.changed_elements += slot.patch.header().count;
  patches.has_whole_block = patches.has_whole_block || slot.patch.is_whole();
  journal_.add(slot.patch);
  ++update_.plan.patch_count;
  update_.plan.actions[slot.patch.header().file] = FileAction::patch;
}

ItemSet UpdateWriter::staged_items() const {
  ItemSet items;
  for (const Item& item : update_.layout().items()) items.push_back(has_content_[item.file]);
  return items;
}

void UpdateWriter::finish() {
  for (std::uint32_t i = 0; i < planned_.size(); ++i) {
    if (planned_[i] == FileAction::replace && !update_.plan.next.files[i].is_directory)
      staged_.get(i)->sync();
  }
  sync_directory(context_.folder.staging());
  journal_.finish(update_.plan);
}

}  // namespace pulsepack
