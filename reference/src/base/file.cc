#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/permissions.h"
#include "base/process.h"
#include "base/runtime.h"
#include "base/text.h"

namespace pulsepack {
namespace {

template <typename Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

int open_descriptor(const fs::path& path, int flags, unsigned mode) {
  reserve_standard_descriptors();
  return uninterrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, mode); });
}

bool errno_means_absent() { return errno == ENOENT || errno == ENOTDIR; }

FileStatus to_status(const struct stat& info) {
  return {.size = static_cast<std::uint64_t>(info.st_size),
          .device = info.st_dev,
          .inode = info.st_ino,
          .links = info.st_nlink,
          .modified_ns = static_cast<std::int64_t>(
              static_cast<std::uint64_t>(info.st_mtim.tv_sec) * 1'000'000'000 + info.st_mtim.tv_nsec),
          .is_regular = S_ISREG(info.st_mode)};
}

bool is_lack_of_space(int cause) { return cause == ENOSPC || cause == EDQUOT; }

// SMB refuses to rename a file, or over one, for as long as a reader or a virus scanner has it open.
bool rename_patiently(const fs::path& from, const fs::path& to) {
  constexpr auto kLongestPause = std::chrono::seconds(3);
  for (std::chrono::milliseconds pause(5); std::rename(from.c_str(), to.c_str()) != 0; pause *= 2) {
    const int cause = errno;
    const bool may_pass = (cause == EACCES || cause == EBUSY || cause == ETXTBSY) &&
                          ::access(directory_of(to).c_str(), W_OK) == 0;
    errno = cause;
    if (!may_pass || pause > kLongestPause) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

}  // namespace

void check_local_path(const fs::path& path) {
  constexpr auto kSchemes =
      std::to_array<std::string_view>({"s3", "s3a", "gs", "gcs", "r2", "az", "abfs", "abfss", "hf", "hdfs",
                                       "http", "https", "ftp", "sftp", "file"});
  std::string text = path.native() + '/';
  if (text.find(":/") == std::string::npos) return;
  std::error_code ignored;
  if (const std::string here = fs::current_path(ignored) / ""; text.starts_with(here))
    text.erase(0, here.size());
  const std::size_t end =
      text.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+");
  const std::string scheme = text.substr(0, end);
  const std::string_view rest = std::string_view(text).substr(end);
  const bool is_known = std::ranges::find(kSchemes, scheme) != kSchemes.end();
  // The rest is not quoted, as it may hold a password.
  if (!scheme.empty() && rest.starts_with(":/") &&
      (is_known || (rest.starts_with("://") && rest.size() > 3))) {
    fail(ErrorClass::usage, "a URL ({}://...) stands where a local path is needed; only a store can be a URL",
         scheme);
  }
}

void fail_io(std::string_view action, const fs::path& path) {
  const int cause = errno;
  if (cause == ENOENT) check_local_path(path);
  const std::error_code code(cause, std::generic_category());
  const char* advice = is_lack_of_space(cause) ? "; free some space and run the command again"
                       : cause == ENOSYS || cause == ENOTSUP
                           ? "; this file system cannot do that, so use a local disk and copy the result"
                           : "";
  throw Error(ErrorClass::io,
              fmt::format("cannot {} {}: {}{}", action, quote(path.string()), code.message(), advice), {},
              code);
}

bool errno_means_unsupported() { return errno == ENOSYS || errno == ENOTSUP || errno == EINVAL; }

bool is_disk_full(const Error& error) { return is_lack_of_space(error.cause().value()); }

File::File(int descriptor, fs::path path) : descriptor_(descriptor), path_(std::move(path)) {}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)),
      is_private_(other.is_private_),
      path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(is_private_, other.is_private_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) (is_private_ ? close_private : ::close)(descriptor_);
}

void File::make_private() {
  keep_from_children(descriptor_);
  is_private_ = true;
}

File File::open_with(const fs::path& path, int flags, unsigned mode) {
  const int descriptor = open_descriptor(path, flags, mode);
  if (descriptor < 0) fail_io((flags & O_EXCL) != 0 ? "create" : "open", path);
  return {descriptor, path};
}

// O_NONBLOCK does nothing to a regular file, and keeps a stray FIFO from hanging the process.
File File::open(const fs::path& path) { return open_with(path, O_RDONLY | O_NONBLOCK, 0); }

std::optional<File> File::open_if_exists(const fs::path& path) {
  const int descriptor = open_descriptor(path, O_RDONLY | O_NONBLOCK, 0);
  if (descriptor >= 0) return File(descriptor, path);
  if (!errno_means_absent()) fail_io("open", path);
  return std::nullopt;
}

File File::open_for_update(const fs::path& path) {
  return open_with(path, O_RDWR | O_CREAT | O_NOFOLLOW, 0666);
}

File File::create(const fs::path& path, unsigned mode) {
  return open_with(path, O_RDWR | O_CREAT | O_EXCL, mode);
}

File File::scratch(const fs::path& directory) {
  File file = create(temporary_sibling(directory / "scratch"), 0600);
  remove_file(file.path());
  return file;
}

File File::in_memory() {
  reserve_standard_descriptors();
  const int descriptor = ::memfd_create("pulsepack", MFD_CLOEXEC);
  if (descriptor < 0) fail_io("create", "shared memory");
  return {descriptor, "shared memory"};
}

File File::open_descriptor_of(const std::string& process, int descriptor) {
  return open_with(fmt::format("/proc/{}/fd/{}", process, descriptor), O_RDWR | O_NONBLOCK | O_NOCTTY, 0);
}

std::pair<File, File> File::pipe() {
  reserve_standard_descriptors();
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_io("make", "a pipe");
  return {File(ends[0], "a pipe"), File(ends[1], "a pipe")};
}

FileStatus File::status() const {
  struct stat info {};
  if (::fstat(descriptor_, &info) != 0) fail_io("examine", path_);
  return to_status(info);
}

std::size_t File::read_some_at(std::uint64_t offset, MutableByteView out) const {
  std::size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = uninterrupted([&] {
      return ::pread(descriptor_, out.data() + done, out.size() - done, static_cast<off_t>(offset + done));
    });
    if (count < 0) fail_io("read", path_);
    if (count == 0) break;
    done += count;
  }
  return done;
}

void File::read_at(std::uint64_t offset, MutableByteView out) const {
  if (read_some_at(offset, out) != out.size()) {
    fail(ErrorClass::io, "cannot read {}: it ends before byte {}", quote(path_.string()),
         offset + out.size());
  }
}

void File::write_at(std::uint64_t offset, ByteView bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = uninterrupted(
        [&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset)); });
    if (count < 0) fail_io("write", path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void File::resize(std::uint64_t size) const {
  if (uninterrupted([&] { return ::ftruncate(descriptor_, static_cast<off_t>(size)); }) == 0) return;
  if (!errno_means_unsupported() && errno != EPERM) fail_io("resize", path_);
  if (status().size > size) open_with(path_, O_WRONLY | O_TRUNC | O_NOFOLLOW, 0);
  if (status().size < size) write_at(size - 1, std::array<std::uint8_t, 1>{});
}

void File::reserve(std::uint64_t size) const {
  constexpr std::uint64_t kPage = 4096;
  for (; size >= kPage; size /= 2) {
    if (::fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)) == 0) return;
    if (!is_lack_of_space(errno)) return;
  }
}

void File::allocate(std::uint64_t size) const {
  // In pieces, since a signal undoes the whole call.
  constexpr std::uint64_t kPiece = std::uint64_t{1} << 24;
  for (std::uint64_t offset = 0; offset < size; offset += kPiece) {
    const auto length = static_cast<off_t>(std::min(kPiece, size - offset));
    if (uninterrupted([&] { return ::fallocate(descriptor_, 0, static_cast<off_t>(offset), length); }) != 0)
      fail_io("allocate", path_);
  }
}

void File::release(std::uint64_t offset, std::uint64_t size) const {
  ::fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(size));
}

bool File::takes_space() const {
  struct stat info {};
  return ::fstat(descriptor_, &info) == 0 && info.st_blocks > 0;
}

void File::sync() const {
  if (uninterrupted([&] { return ::fsync(descriptor_); }) != 0) fail_io("sync", path_);
}

void File::start_writeback(std::uint64_t offset, std::uint64_t size) const {
  constexpr std::uint64_t kSmallestRange = std::uint64_t{1} << 18;
  if (size < kSmallestRange) return;
  ::sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size), SYNC_FILE_RANGE_WRITE);
}

std::optional<FileStatus> status_of(const fs::path& path) {
  struct stat info {};
  if (::stat(path.c_str(), &info) == 0) return to_status(info);
  if (!errno_means_absent()) fail_io("examine", path);
  check_local_path(path);
  return std::nullopt;
}

std::int64_t modified_at(const fs::path& path) { return status_of(path).value_or(FileStatus{}).modified_ns; }

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_link(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored);
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

std::vector<fs::path> entries_of(const fs::path& directory) {
  try {
    return {fs::directory_iterator(directory), fs::directory_iterator()};
  } catch (const fs::filesystem_error& error) {
    errno = error.code().value();
    if (errno == ENOENT || errno == ENOTDIR) return {};
    fail_io("list", directory);
  }
}

Bytes read_file(const fs::path& path, std::uint64_t max_size) {
  reserve_standard_descriptors();
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!stream) fail_io("open", path);
  Bytes bytes;
  std::array<std::uint8_t, 16384> piece{};
  while (const std::size_t count = std::fread(piece.data(), 1, piece.size(), stream.get())) {
    bytes.insert(bytes.end(), piece.data(), piece.data() + count);
    if (bytes.size() > max_size) {
      fail(ErrorClass::limit, "{} is larger than the limit of {} bytes", quote(path.string()), max_size);
    }
  }
  if (std::ferror(stream.get()) != 0) fail_io("read", path);
  return bytes;
}

PendingFile::PendingFile(const fs::path& path) : PendingFile(path, temporary_sibling(path)) {}

PendingFile::PendingFile(fs::path path, const fs::path& temporary)
    : path_(std::move(path)), temporary_(temporary), file_(File::create(temporary)) {
  try {
    prepare_permissions(path_, temporary_);
  } catch (...) {
    discard(temporary_);
    throw;
  }
}

PendingFile::~PendingFile() {
  if (!renamed_) discard(temporary_);
}

void PendingFile::append(ByteView bytes) {
  file_.value().write_at(size_, bytes);
  size_ += bytes.size();
}

void PendingFile::commit() {
  file_.value().sync();
  file_.reset();  // some mounts upload a file when it is closed, and do not rename an open one
  replace_path(temporary_, path_);
  renamed_ = true;
  sync_directory(directory_of(path_));
}

void write_file_atomically(const fs::path& path, ByteView bytes) {
  PendingFile file(path);
  file.append(bytes);
  file.commit();
}

fs::path temporary_sibling(const fs::path& path) {
  constexpr std::size_t kLongestStem = 160;  // leaves room within the usual 255 bytes of a name
  std::array<std::uint8_t, 6> noise{};
  fill_random({}, noise);
  return path.parent_path() / fmt::format(".{}.{}{}", path.filename().string().substr(0, kLongestStem),
                                          to_hex(noise), kTemporarySuffix);
}

fs::path directory_of(const fs::path& path) {
  const fs::path parent = (path.has_filename() ? path : path.parent_path()).parent_path();
  return parent.empty() ? "." : parent;
}

void make_directories(const fs::path& path) {
  check_local_path(path);
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return;
  const fs::path parent = directory_of(path);
  if (parent != path) make_directories(parent);
  if (::mkdir(path.c_str(), 0777) != 0) {
    const int cause = errno;
    if (cause != EEXIST || !fs::is_directory(path, ignored)) {
      errno = cause;
      fail_io("create the directory", path);
    }
  }
  sync_directory(parent);
}

void sync_directory(const fs::path& path) {
  const File directory = File::open(path);
  if (uninterrupted([&] { return ::fsync(directory.descriptor()); }) == 0) return;
  if (!errno_means_unsupported() && errno != EBADF && errno != EISDIR && errno != EACCES && errno != EPERM)
    fail_io("sync", path);
}

void rename_path(const fs::path& from, const fs::path& to) {
  if (!rename_patiently(from, to)) fail_io("rename a file to", to);
}

void replace_path(const fs::path& from, const fs::path& to) {
  copy_permissions(to, from);
  rename_path(from, to);
}

bool try_replace_directory(const fs::path& from, const fs::path& to) {
  copy_permissions(to, from);
  if (rename_patiently(from, to)) return true;
  // gcsfuse says EMFILE for a folder with too many objects, and overlays say EXDEV.
  constexpr std::array kRefusals = {EMFILE, EXDEV, EPERM, EACCES, EBUSY};
  if (!errno_means_unsupported() && std::ranges::count(kRefusals, errno) == 0)
    fail_io("rename a folder to", to);
  return false;
}

void remove_file(const fs::path& path) {
  if (::unlink(path.c_str()) != 0 && !errno_means_absent()) fail_io("remove", path);
}

bool remove_empty_directory(const fs::path& path) {
  if (::rmdir(path.c_str()) == 0 || errno == ENOENT) return true;
  if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR) fail_io("remove", path);
  return false;
}

// NOLINTNEXTLINE(misc-no-recursion): a path's length limits the depth
void remove_tree(const fs::path& path) {
  if (is_link(path) || !is_folder(path)) return remove_file(path);
  for (const fs::path& entry : entries_of(path)) remove_tree(entry);
  if (!remove_empty_directory(path)) fail_io("remove", path);
}

void discard(const fs::path& path) noexcept {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

}  // namespace pulsepack
