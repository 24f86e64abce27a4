// Local files. Every write, sync, rename and removal in the library goes through here, so that tests can
// fail each one in turn. Failures throw `io` and name the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "pulsepack/error.h"
#include "pulsepack/types.h"

namespace pulsepack {

namespace fs = std::filesystem;

// Enough of stat() to tell that a file was changed or replaced.
struct FileStatus {
  std::uint64_t size = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t links = 0;
  std::int64_t modified_ns = 0;
  bool is_regular = false;
  bool operator==(const FileStatus&) const = default;
};

// An open file. Reads and writes at an offset are thread-safe.
class File {
 public:
  static File open(const fs::path& path);
  static std::optional<File> open_if_exists(const fs::path& path);
  // For reading and writing; creates the file if need be, and refuses a symbolic link.
  static File open_for_update(const fs::path& path);
  // Refuses a path that exists.
  static File create(const fs::path& path, unsigned mode = 0666);
  // A file without a name, which vanishes when it is closed.
  static File scratch(const fs::path& directory);
  // The same in memory. It belongs to no file system, so the size of /dev/shm does not limit it.
  static File in_memory();
  // For reading and writing, with locks of its own: what a process of this user has open as `descriptor`.
  static File open_descriptor_of(const std::string& process, int descriptor);
  // The end to read, and the end to write.
  static std::pair<File, File> pipe();

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const fs::path& path() const { return path_; }
  // For handing the file to a child process.
  int descriptor() const { return descriptor_; }
  // Keeps the file from the child of a fork(), which finds /dev/null in its place.
  void make_private();
  FileStatus status() const;

  // Returns less than out.size() only at the end of the file.
  std::size_t read_some_at(std::uint64_t offset, MutableByteView out) const;
  void read_at(std::uint64_t offset, MutableByteView out) const;
  void write_at(std::uint64_t offset, ByteView bytes) const;
  // A file that is too long may lose all its bytes, where the file system cannot truncate.
  void resize(std::uint64_t size) const;
  // Takes up to `size` bytes of the disk without making the file longer, until resize() gives them back.
  void reserve(std::uint64_t size) const;
  // Takes the space of the first `size` bytes now, so that a mapping of them cannot fault for lack of it.
  void allocate(std::uint64_t size) const;
  // Gives the space of a range back, where the file system can. Its bytes are then unspecified.
  void release(std::uint64_t offset, std::uint64_t size) const;
  bool takes_space() const;
  void sync() const;
  // Starts writeback of a large range, which leaves less for sync() to wait for.
  void start_writeback(std::uint64_t offset, std::uint64_t size) const;

 private:
  File(int descriptor, fs::path path);
  static File open_with(const fs::path& path, int flags, unsigned mode);

  int descriptor_;
  bool is_private_ = false;
  fs::path path_;
};

// Throws `usage` for a URL, even after a path library has merged its slashes or made it absolute. The
// functions here call it when they find nothing at a path, and before they make a directory.
void check_local_path(const fs::path& path);

// Throws `io` for the current errno: "cannot ACTION PATH: cause".
[[noreturn]] void fail_io(std::string_view action, const fs::path& path);
// Whether errno says that this file system lacks the operation.
bool errno_means_unsupported();
bool is_disk_full(const Error& error);

// Follows symbolic links. Empty if nothing is there.
std::optional<FileStatus> status_of(const fs::path& path);
// 0 if nothing is there.
std::int64_t modified_at(const fs::path& path);
// These three say false where std::filesystem would throw. Only is_link() does not follow a link.
bool is_present(const fs::path& path);
bool is_folder(const fs::path& path);
bool is_link(const fs::path& path);
// Whether `path` is `folder` or lies below it. Only the names are compared.
bool is_within(const fs::path& path, const fs::path& folder);
// Empty if there is no such directory.
std::vector<fs::path> entries_of(const fs::path& directory);

// Reads to the end, from a pipe too. Throws `limit` past `max_size`.
Bytes read_file(const fs::path& path, std::uint64_t max_size);

// Replaces `path` atomically and durably, by way of a temporary sibling that is removed unless committed.
// The new file has the permissions of the old.
class PendingFile {
 public:
  explicit PendingFile(const fs::path& path);
  // `temporary` must not exist yet.
  PendingFile(fs::path path, const fs::path& temporary);
  PendingFile(const PendingFile&) = delete;
  ~PendingFile();

  void append(ByteView bytes);
  void commit();

 private:
  fs::path path_;
  fs::path temporary_;
  std::optional<File> file_;
  std::uint64_t size_ = 0;
  bool renamed_ = false;
};

void write_file_atomically(const fs::path& path, ByteView bytes);

// A hidden name beside `path` that no other process will pick. It ends in kTemporarySuffix.
fs::path temporary_sibling(const fs::path& path);
constexpr std::string_view kTemporarySuffix = ".pulsepack-tmp";

// Creates the directory and its missing parents, durably.
void make_directories(const fs::path& path);
// Does nothing where the file system cannot sync a directory.
void sync_directory(const fs::path& path);
// The directory that holds `path`: "." for a bare name.
fs::path directory_of(const fs::path& path);

// These are durable only after sync_directory(). Removing what is absent succeeds.
// Renaming waits a few seconds for a file server that refuses while somebody has the file open.
void rename_path(const fs::path& from, const fs::path& to);
// rename_path(), after `from` has got the permissions of what is at `to`.
void replace_path(const fs::path& from, const fs::path& to);
// replace_path() for a directory. False if the file system cannot rename one.
bool try_replace_directory(const fs::path& from, const fs::path& to);
void remove_file(const fs::path& path);
// False if the directory is not empty.
bool remove_empty_directory(const fs::path& path);
void remove_tree(const fs::path& path);

// Removes a file or a tree as far as it can. For cleaning up after a failure, so it never throws.
void discard(const fs::path& path) noexcept;

}  // namespace pulsepack
