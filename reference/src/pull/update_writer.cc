#include "pull/update_writer.h"

namespace pulsepack {

UpdateWriter::UpdateWriter(const UpdateContext& context, Update& update)
    : context_(context),
      update_(update),
      in_place_(update.layout(), context.folder.directory()),
      staged_([this](std::uint32_t file) {
        return File::open_for_update(context_.folder.staged(update_.plan.next.files[file].path));
      }),
      has_content_(update.layout().files().size()) {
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
  update_.journal = std::make_unique<JournalWriter>(context_.folder.prepared_journal(), update_.layout(),
                                                    update_.owned_index);
  update_.changes = std::make_unique<ChangeSet>(update_.layout(), *update_.journal);
}

BlockPass UpdateWriter::pass() {
  const auto is_staged = [this](const Block& block) {
    return update_.action_of(block.place.file) == FileAction::replace;
  };
  const auto process = [=, this](const Block& block) {
    // The comparison is with what the file holds now, so it repairs damage too.
    if (!is_staged(block)) return update_.changes->record(block, in_place_, true);
    const std::shared_ptr<const File> staged = staged_.get(update_.owned_index[block.place.file]);
    staged->write_at(block.place.file_offset, block.bytes);
    staged->start_writeback(block.place.file_offset, block.place.size);
  };
  const auto finish = [=, this](const Block& block) {
    if (is_staged(block)) has_content_[block.place.file] = true;
  };
  return {"pulling", context_.options.verification, process, finish};
}

ItemSet UpdateWriter::staged_items() const {
  ItemSet items;
  for (const Item& item : update_.layout().items()) items.push_back(has_content_[item.file]);
  return items;
}

void UpdateWriter::finish() {
  for (std::uint32_t i = 0; i < update_.plan.actions.size(); ++i) {
    if (update_.plan.actions[i] == FileAction::replace && !update_.plan.next.files[i].is_directory)
      staged_.get(i)->sync();
  }
  sync_directory(context_.folder.staging());
  update_.journal->finish(update_.plan);
}

}  // namespace pulsepack
