#include "checkpoint/staged_checkpoint.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>
#include <sstream>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/permissions.h"
#include "base/sha256.h"
#include "base/text.h"
#include "checkpoint/state_folder.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// Turns the exceptions of std::filesystem into ours.
template <typename Action>
auto with_io_errors(const Action& action) {
  try {
    return action();
  } catch (const fs::filesystem_error& error) {
    errno = error.code().value();
    fail_io("examine", error.path1());
  }
}

// A link to a directory is followed. A link to a file is replaced, never written through.
fs::path resolve_destination(const fs::path& out, StagedCheckpoint::Shape shape) {
  if (shape == StagedCheckpoint::Shape::single_file) return fs::absolute(out);
  const fs::path resolved = fs::weakly_canonical(fs::absolute(out));
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

// The name is fixed, so that a restarted command can resume it.
fs::path staging_name(const fs::path& out) {
  return fmt::format(".partial-{}{}", sha256(bytes_of(out.filename().native())).hex().substr(0, 12),
                     kTemporarySuffix);
}

// A rename cannot replace a mount point, would leave a shell in a deleted directory, and needs a writable
// parent.
bool must_fill_in_place(const fs::path& out) {
  constexpr std::uint64_t kIsMountRoot = 0x2000;  // STATX_ATTR_MOUNT_ROOT, which older headers lack
  struct statx info {};
  if (::statx(AT_FDCWD, out.c_str(), 0, 0, &info) != 0) return false;
  return (info.stx_attributes & kIsMountRoot) != 0 || fs::equivalent(out, ".") ||
         ::access(out.parent_path().c_str(), W_OK) != 0 || fs::exists(out / staging_name(out));
}

}  // namespace

void StagedCheckpoint::check_destination(const fs::path& out, Shape shape) {
  if (out.empty()) fail(ErrorClass::usage, "the output path is empty");
  with_io_errors([&] {
    if (!fs::exists(out)) return;
    if (shape == Shape::single_file) {
      if (fs::is_regular_file(out)) return;
      fail(ErrorClass::usage, "the result is one file, but {} is not a file; name a file to write",
           quote(out.native()));
    }
    if (!fs::is_directory(out)) {
      fail(ErrorClass::usage, "{} exists and is not a directory; name a new directory", quote(out.native()));
    }
    if (fs::exists(out / kUnfinishedMarker)) return;
    const std::string ours = staging_name(resolve_destination(out, shape));
    for (const fs::directory_entry& entry : fs::directory_iterator(out)) {
      if (entry.path().filename().native().starts_with(ours)) continue;
      fail(ErrorClass::usage, {Advice::pull_in_place},
           "{} is not empty, and the result needs a new directory", quote(out.native()));
    }
  });
}

StagedCheckpoint::StagedCheckpoint(const fs::path& out, const Layout& layout, Shape shape)
    : layout_(layout), shape_(shape), files_([this](std::uint32_t file) {
        return File::open_for_update(staging_ / layout_.files()[file].path);
      }) {
  check_destination(out, shape);
  with_io_errors([&] {
    out_ = resolve_destination(out, shape);
    staging_ = (shape == Shape::directory && must_fill_in_place(out_) ? out_ : out_.parent_path()) /
               staging_name(out_);
    lock_staging();
    try {
      prepare_permissions(out_, staging_);
      take_back_moved_files();
      check_renaming_works();
      remove_unlisted_files();
      create_files();
    } catch (...) {
      discard(staging_);
      throw;
    }
  });
  owned_ = true;
}

StagedCheckpoint::~StagedCheckpoint() {
  if (owned_) discard(staging_);
}

void StagedCheckpoint::lock_staging() {
  const bool was_there = fs::exists(fs::symlink_status(staging_));
  struct stat info {};
  if (was_there &&
      (::lstat(staging_.c_str(), &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != ::geteuid())) {
    fail(ErrorClass::io, "{} is in the way and is not this user's directory; remove it",
         quote(staging_.native()));
  }
  try {
    make_directories(staging_);
    lock_.emplace(File::open(staging_));
  } catch (const Error&) {
    if (!was_there) discard(staging_);
    throw;
  }
  // The run that held the lock may have renamed the directory into place just before letting go.
  if (!lock_->try_lock(FileLock::Kind::exclusive) ||
      status_of(staging_).value_or(FileStatus{}).inode != lock_->file().status().inode) {
    fail(ErrorClass::busy, "another process is writing {}; wait for it to end", quote(out_.native()));
  }
}

void StagedCheckpoint::take_back_moved_files() {
  if (shape_ != Shape::directory || !fs::exists(out_ / kUnfinishedMarker)) return;
  // The marker lists the files that the killed run was moving, perhaps of another step. The rest are the
  // user's.
  const Bytes list = read_file(out_ / kUnfinishedMarker, kGiB);
  std::istringstream paths(std::string(list.begin(), list.end()));
  for (std::string path; std::getline(paths, path, '\0');) {
    const fs::path relative = fs::path(path).lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") continue;
    if (fs::is_regular_file(out_ / relative)) {
      make_directories((staging_ / relative).parent_path());
      rename_path(out_ / relative, staging_ / relative);
    }
    for (fs::path folder = relative; !folder.empty(); folder = folder.parent_path())
      remove_empty_directory(out_ / folder);
  }
  remove_file(out_ / kUnfinishedMarker);
  check_destination(out_, shape_);
}

// Some bucket mounts cannot rename at all. Find that out before the transfer.
void StagedCheckpoint::check_renaming_works() {
  const fs::path probe = temporary_sibling(staging_ / "probe");
  const fs::path renamed = temporary_sibling(probe);
  File::create(probe);
  rename_path(probe, renamed);
  remove_file(renamed);
}

void StagedCheckpoint::remove_unlisted_files() {
  std::vector<fs::path> directories;
  std::vector<fs::path> unlisted;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staging_)) {
    const std::optional<std::uint32_t> file =
        layout_.find_file(entry.path().lexically_relative(staging_).native());
    const fs::file_type type = entry.symlink_status().type();
    if (type == fs::file_type::directory) {
      directories.push_back(entry.path());
    } else if (type == fs::file_type::regular && entry.hard_link_count() == 1 && file &&
               layout_.files()[*file].kind != FileKind::empty_directory) {
      has_content_ = true;
    } else {
      unlisted.push_back(entry.path());
    }
  }
  for (const fs::path& path : unlisted) remove_file(path);
  for (auto directory = directories.rbegin(); directory != directories.rend(); ++directory)
    remove_empty_directory(*directory);
}

void StagedCheckpoint::create_files() {
  for (std::uint32_t i = 0; i < layout_.files().size(); ++i) {
    const FileEntry& file = layout_.files()[i];
    if (file.kind == FileKind::empty_directory) {
      make_directories(staging_ / file.path);
    } else {
      make_directories((staging_ / file.path).parent_path());
      files_.get(i)->resize(layout_.file_size(i));
      if (shape_ == Shape::single_file) prepare_permissions(out_, staging_ / file.path);
    }
  }
}

void StagedCheckpoint::write(std::uint64_t block, ByteView bytes) {
  const BlockPlace place = layout_.place_of(block);
  has_content_ = true;
  const std::shared_ptr<const File> file = files_.get(place.file);
  file->write_at(place.file_offset, bytes);
  file->start_writeback(place.file_offset, bytes.size());
}

ByteView StagedCheckpoint::read(std::uint64_t block, MutableByteView scratch) {
  const BlockPlace place = layout_.place_of(block);
  files_.get(place.file)->read_at(place.file_offset, scratch);
  return scratch;
}

void StagedCheckpoint::sync_files() {
  std::set<fs::path> directories;
  std::set<std::uint64_t> inodes;
  for (std::uint32_t i = 0; i < layout_.files().size(); ++i) {
    const FileEntry& entry = layout_.files()[i];
    if (entry.kind == FileKind::empty_directory) continue;
    const std::shared_ptr<const File> file = files_.get(i);
    if (!inodes.insert(file->status().inode).second) {
      fail(ErrorClass::io,
           "this file system cannot tell {} from another name in the checkpoint; use one that is "
           "case-sensitive",
           quote(entry.path));
    }
    file->sync();
    directories.insert(file->path().parent_path());
  }
  for (const fs::path& directory : directories) sync_directory(directory);
}

void StagedCheckpoint::move_one_by_one() {
  make_directories(out_);
  prepare_permissions(out_, staging_);
  std::string list;
  for (const FileEntry& file : layout_.files()) list += file.path + '\0';
  write_file_atomically(staging_ / kTemporarySuffix, bytes_of(list));
  rename_path(staging_ / kTemporarySuffix, out_ / kUnfinishedMarker);
  sync_directory(out_);
  std::set<fs::path> directories;
  for (const FileEntry& file : layout_.files()) {
    const fs::path path = out_ / file.path;
    make_directories(file.kind == FileKind::empty_directory ? path : path.parent_path());
    if (file.kind != FileKind::empty_directory) rename_path(staging_ / file.path, path);
    directories.insert(path.parent_path());
  }
  for (const fs::path& directory : directories) sync_directory(directory);
  remove_file(out_ / kUnfinishedMarker);
  sync_directory(out_);
}

void StagedCheckpoint::commit() {
  sync_files();
  files_.close_all();
  if (shape_ == Shape::single_file) {
    replace_path(staging_ / layout_.files().front().path, out_);
  } else if (staging_.parent_path() != out_ && try_replace_directory(staging_, out_)) {
    owned_ = false;
  } else {
    move_one_by_one();
  }
  sync_directory(staging_.parent_path());
}

}  // namespace pulsepack
