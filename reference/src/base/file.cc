#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "base/fail.h"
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

int flock_operation(File::Lock kind) { return kind == File::Lock::shared ? LOCK_SH : LOCK_EX; }

}  // namespace

void fail_io(std::string_view action, const fs::path& path) {
  const int cause = errno;
  fail(ErrorClass::io, "cannot {} {}: {}{}", action, quote(path.string()),
       std::generic_category().message(cause),
       cause == ENOSPC || cause == EDQUOT ? "; free some space and run the command again" : "");
}

File::File(int descriptor, fs::path path) : descriptor_(descriptor), path_(std::move(path)) {}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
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
  if (uninterrupted([&] { return ::ftruncate(descriptor_, static_cast<off_t>(size)); }) != 0) {
    fail_io("resize", path_);
  }
}

void File::sync() const {
  if (uninterrupted([&] { return ::fsync(descriptor_); }) != 0) fail_io("sync", path_);
}

void File::start_writeback(std::uint64_t offset, std::uint64_t size) const {
  constexpr std::uint64_t kSmallestRange = std::uint64_t{1} << 18;
  if (size < kSmallestRange) return;
  ::sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size), SYNC_FILE_RANGE_WRITE);
}

void File::lock(Lock kind) const {
  if (uninterrupted([&] { return ::flock(descriptor_, flock_operation(kind)); }) != 0) fail_io("lock", path_);
}

bool File::try_lock(Lock kind) const {
  if (::flock(descriptor_, flock_operation(kind) | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail_io("lock", path_);
  return false;
}

std::optional<FileStatus> status_of(const fs::path& path) {
  struct stat info {};
  if (::stat(path.c_str(), &info) == 0) return to_status(info);
  if (!errno_means_absent()) fail_io("examine", path);
  return std::nullopt;
}

Bytes read_file(const fs::path& path, std::uint64_t max_size) {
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
    : path_(std::move(path)), file_(File::create(temporary)) {}

PendingFile::~PendingFile() {
  if (!renamed_) discard(file_.path());
}

void PendingFile::append(ByteView bytes) {
  file_.write_at(size_, bytes);
  size_ += bytes.size();
}

void PendingFile::commit() {
  file_.sync();
  rename_path(file_.path(), path_);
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

void sync_directory(const fs::path& path) { File::open(path).sync(); }

void rename_path(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_io("rename a file to", to);
}

void remove_file(const fs::path& path) {
  if (::unlink(path.c_str()) != 0 && !errno_means_absent()) fail_io("remove", path);
}

bool remove_empty_directory(const fs::path& path) {
  if (::rmdir(path.c_str()) == 0 || errno == ENOENT) return true;
  if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR) fail_io("remove", path);
  return false;
}

void discard(const fs::path& path) noexcept {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

}  // namespace pulsepack
