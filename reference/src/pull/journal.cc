#include "pull/journal.h"

#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "base/permissions.h"
#include "base/text.h"
#include "checkpoint/file_set.h"
#include "kernels/checksum.h"
#include "pull/obstacles.h"

namespace pulsepack {
namespace {

// Written to the journal as raw bytes, and followed by `count` ascending 32-bit positions and as many values,
// or by the whole block. The values are absolute, so a patch can be applied any number of times.
struct PatchHeader {
  std::uint64_t checksum = 0;  // of the rest of the header and of what follows it
  std::uint64_t result_checksum = 0;
  std::uint64_t offset = 0;  // of the block in its file
  std::uint32_t file = 0;    // among the plan's files
  std::uint32_t size = 0;
  std::uint32_t count = 0;  // 0: the whole block
  std::uint32_t width = 0;
};

struct BlockPatch {
  PatchHeader header;
  BlockChange change;
};

static_assert(std::has_unique_object_representations_v<PatchHeader>);

[[noreturn]] void fail_damaged_patch(std::uint64_t offset) {
  fail(ErrorClass::corrupt, "the journal is damaged at byte {}", offset);
}

std::uint64_t checksum_of_record(ByteView patch) {
  return checksum(patch.subspan(sizeof(PatchHeader::checksum)));
}

// Reads the patch at `offset` into `buffer`, and moves `offset` past it.
BlockPatch read_patch(const File& journal, std::uint64_t& offset, ChangeStorage::Buffer& buffer) {
  std::array<std::uint8_t, sizeof(PatchHeader)> front{};
  journal.read_some_at(offset, front);
  const auto header = load_le<PatchHeader>(front.data());
  if (header.size > kBlockSize || header.count > header.size || !std::has_single_bit(header.width) ||
      header.width > 8)
    fail_damaged_patch(offset);
  const std::size_t value_size = header.count == 0 ? header.size : header.count * header.width;
  const std::size_t size = front.size() + std::size_t{4} * header.count + value_size;
  buffer.resize(divide_up(size, 4));
  const MutableByteView bytes(reinterpret_cast<std::uint8_t*>(buffer.data()), size);
  if (journal.read_some_at(offset, bytes) != size || checksum_of_record(bytes) != header.checksum)
    fail_damaged_patch(offset);
  const ConstIndexList positions = std::span(buffer).subspan(front.size() / 4, header.count);
  if (!positions.empty() && std::ranges::max(positions) >= header.size / header.width)
    fail_damaged_patch(offset);
  offset += size;
  return {header, {positions, bytes.last(value_size)}};
}

CommitPlan read_commit_plan(const File& journal) {
  std::array<std::uint8_t, 8> last{};
  const std::uint64_t size = journal.status().size;
  if (size < last.size()) fail_damaged_patch(0);
  const std::uint64_t end = size - last.size();
  journal.read_at(end, last);
  const auto start = load_le<std::uint64_t>(last.data());
  if (start > end || end - start > 4 * kGiB) fail_damaged_patch(end);
  Bytes bytes(end - start);
  journal.read_at(start, bytes);
  CommitPlan plan;
  decode_record(bytes, plan);
  return plan;
}

[[noreturn]] void fail_unexpected_bytes(const fs::path& path) {
  fail(ErrorClass::corrupt, "{} is not as it was when the update was prepared", quote(path.native()));
}

FileStatus check_file_size(const fs::path& path, std::uint64_t size) {
  const std::optional<FileStatus> status = status_of(path);
  if (!status || !status->is_regular || status->size != size) fail_unexpected_bytes(path);
  return *status;
}

// Replaces a link or a read-only file with a private copy, so that patching it changes no other name's bytes.
void unshare_file(const PullFolder& folder, const OwnedFile& file) {
  const fs::path path = folder.directory() / file.path;
  if (check_file_size(path, file.size).links == 1 && type_at(path) == fs::file_type::regular &&
      ::access(path.c_str(), W_OK) == 0) {
    return;
  }
  const fs::path staged = folder.staged(file.path);
  remove_file(staged);
  std::error_code ignored;
  const fs::perms mode = (fs::status(path, ignored).permissions() & fs::perms::all) | fs::perms::owner_write;
  const File from = File::open(path);
  std::optional<File> copy = File::create(staged, static_cast<unsigned>(mode));
  prepare_permissions(path, staged);
  Bytes buffer;
  for (std::uint64_t offset = 0; offset < file.size; offset += buffer.size()) {
    buffer.resize(std::min(kMiB, file.size - offset));
    from.read_at(offset, buffer);
    copy->write_at(offset, buffer);
  }
  copy->sync();
  copy.reset();
  rename_path(staged, path);
}

void clear_obstacles(const PullFolder& folder, const CommitPlan& plan) {
  check_no_obstacles(folder.directory(), plan);
  for (std::size_t i = 0; i < plan.actions.size(); ++i) {
    if (plan.actions[i] == FileAction::patch) unshare_file(folder, plan.next.files[i]);
  }
}

// After a half-done commit, this path may hold the new step's file in place of a directory, or the reverse.
// That entry must stay.
void remove_stale(const fs::path& directory, const OwnedFile& file) {
  const fs::path path = directory / file.path;
  if (has_real_parents(directory, file.path) &&
      file.is_directory == (type_at(path) == fs::file_type::directory)) {
    if (file.is_directory) {
      remove_empty_directory(path);
    } else {
      remove_file(path);
    }
  }
  const std::vector<std::string> parents = parents_of(file.path);
  for (auto parent = parents.rbegin(); parent != parents.rend(); ++parent) {
    if (has_real_parents(directory, *parent)) remove_empty_directory(directory / *parent);
  }
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the system lets a path be
void remove_empty_tree(const fs::path& path) {
  if (type_at(path) != fs::file_type::directory) return;
  for (const fs::path& entry : entries_of(path)) remove_empty_tree(entry);
  remove_empty_directory(path);
}

void move_into_place(const PullFolder& folder, const OwnedFile& file) {
  const fs::path path = folder.directory() / file.path;
  if (const fs::path staged = folder.staged(file.path); status_of(staged)) {
    make_directories(path.parent_path());
    remove_empty_tree(path);
    replace_path(staged, path);
  }
  check_file_size(path, file.size);
}

// Writes only the pages that hold a change, and those that are close together in one call.
void write_changed_pages(const File& file, const BlockPatch& patch, ByteView block) {
  constexpr std::uint64_t kLongestGap = 16 * kKiB;
  const PatchHeader& header = patch.header;
  const ConstIndexList positions = patch.change.positions;
  if (positions.empty()) file.write_at(header.offset, block);
  for (std::size_t i = 0; i < header.count;) {
    const std::uint64_t begin = std::uint64_t{positions[i]} * header.width;
    std::uint64_t end = begin + header.width;
    for (++i; i < header.count && std::uint64_t{positions[i]} * header.width - end < kLongestGap; ++i)
      end = (std::uint64_t{positions[i]} + 1) * header.width;
    file.write_at(header.offset + begin, block.subspan(begin, end - begin));
  }
}

void apply_patches(const fs::path& directory, const File& journal, const CommitPlan& plan, Workers& workers) {
  FileSet files(
      [&](std::uint32_t file) { return File::open_for_update(directory / plan.next.files[file].path); });
  std::vector<ChangeStorage::Buffer> buffers(workers.pool().size());
  std::mutex mutex;
  std::uint64_t offset = 0;
  workers.pool().for_each(plan.patch_count, [&](unsigned worker, std::uint64_t) {
    std::unique_lock lock(mutex);
    const BlockPatch patch = read_patch(journal, offset, buffers[worker]);
    lock.unlock();
    const PatchHeader& header = patch.header;
    if (header.file >= plan.actions.size() || plan.actions[header.file] != FileAction::patch)
      fail(ErrorClass::corrupt, "the journal patches a file that it does not list");
    const std::shared_ptr<const File> file = files.get(header.file);
    const MutableByteView block = workers.scratch(worker, header.size);
    if (header.count != 0) file->read_at(header.offset, block);
    patch.change.apply_to(block);
    if (checksum(block) != header.result_checksum) fail_unexpected_bytes(file->path());
    write_changed_pages(*file, patch, block);
    file->start_writeback(header.offset, header.size);
  });
  for (std::uint32_t i = 0; i < plan.actions.size(); ++i) {
    if (plan.actions[i] == FileAction::patch) files.get(i)->sync();
  }
}

// Syncs the parents of all that the plan changes, since an earlier, killed process may have done the change.
void sync_changed_directories(const PullFolder& folder, const CommitPlan& plan) {
  std::set<fs::path> directories{folder.directory()};
  const auto add_parents = [&](const OwnedFile& file) {
    for (const std::string& parent : parents_of(file.path)) {
      if (type_at(folder.directory() / parent) != fs::file_type::directory) break;
      directories.insert(folder.directory() / parent);
    }
  };
  for (const OwnedFile& file : plan.stale) add_parents(file);
  for (std::size_t i = 0; i < plan.actions.size(); ++i) {
    if (plan.actions[i] != FileAction::keep) add_parents(plan.next.files[i]);
  }
  for (const fs::path& directory : directories) sync_directory(directory);
}

}  // namespace

void JournalWriter::put(const Block& block, BlockChange change) {
  thread_local Bytes patch;
  patch.clear();
  append_le(patch, PatchHeader{.result_checksum = block.checksum(),
                               .offset = block.place.file_offset,
                               .file = plan_files_[block.place.file],
                               .size = static_cast<std::uint32_t>(block.place.size),
                               .count = static_cast<std::uint32_t>(change.positions.size()),
                               .width = layout_.items()[block.place.item].format.width});
  append(patch,
         {reinterpret_cast<const std::uint8_t*>(change.positions.data()), change.positions.size_bytes()});
  append(patch, change.values);
  store_le(patch.data(), checksum_of_record(patch));
  const std::scoped_lock lock(mutex_);
  offsets_[block.number] = size_;
  append_bytes(patch);
}

BlockChange JournalWriter::get(std::uint64_t block, Buffer& buffer) const {
  std::uint64_t offset = offsets_.at(block);
  return read_patch(File::open(path_), offset, buffer).change;
}

void JournalWriter::append_bytes(ByteView bytes) {
  if (!file_) {
    remove_file(path_);
    file_ = File::create(path_);
  }
  file_->write_at(size_, bytes);
  size_ += bytes.size();
}

void JournalWriter::add_patches_to(CommitPlan& plan) const {
  plan.patch_count = offsets_.size();
  for (const auto& [block, offset] : offsets_)
    plan.actions[plan_files_[layout_.place_of(block).file]] = FileAction::patch;
}

void JournalWriter::finish(const CommitPlan& plan) {
  Bytes tail = encode_record(plan);
  append_le(tail, size_);
  append_bytes(tail);
  std::exchange(file_, std::nullopt).value().sync();
}

void begin_commit(const PullFolder& folder, const CommitPlan& plan) {
  clear_obstacles(folder, plan);
  rename_path(folder.prepared_journal(), journal_of(folder.directory()));
}

CurrentRecord redo_journal(const PullFolder& folder, Workers& workers) {
  const fs::path& directory = folder.directory();
  sync_directory(folder.path());
  const File journal = File::open(journal_of(directory));
  CommitPlan plan = read_commit_plan(journal);
  clear_obstacles(folder, plan);
  for (const OwnedFile& file : plan.stale) remove_stale(directory, file);
  for (std::size_t i = 0; i < plan.actions.size(); ++i) {
    const OwnedFile& file = plan.next.files[i];
    if (file.is_directory) {
      make_directories(directory / file.path);
    } else if (plan.actions[i] == FileAction::replace) {
      move_into_place(folder, file);
    }
  }
  apply_patches(directory, journal, plan, workers);
  sync_changed_directories(folder, plan);
  folder.save(plan.next);
  remove_file(journal.path());
  sync_directory(folder.path());
  return std::move(plan.next);
}

}  // namespace pulsepack
