#include "base/file_lock.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/process.h"
#include "base/sha256.h"
#include "base/text.h"

namespace pulsepack {
namespace {

// NFS says ENOLCK without its lock daemon, and EBADF for an exclusive lock on what is open for reading.
bool errno_means_no_flock() { return errno_means_unsupported() || errno == ENOLCK || errno == EBADF; }

// Locks one byte of /dev/null, chosen by the path, since every process can open that file.
int lock_byte_for(const File& stand_in, const fs::path& path, short type) {
  std::error_code ignored;
  const Digest digest = sha256(bytes_of(fs::weakly_canonical(path, ignored).native()));
  struct flock range {
    .l_type = type, .l_whence = SEEK_SET,
    .l_start = static_cast<off_t>(load_le<std::uint64_t>(digest.bytes.data()) >> 2), .l_len = 1
  };
  return ::fcntl(stand_in.descriptor(), F_OFD_SETLK, &range);
}

}  // namespace

bool FileLock::is_supported_in(const fs::path& directory, const fs::path& lock_file) {
  fs::path existing = directory;
  while (!status_of(existing)) existing = directory_of(existing);
  try {
    const File probe = status_of(lock_file) ? File::open(lock_file) : File::scratch(existing);
    if (::flock(probe.descriptor(), LOCK_SH | LOCK_NB) != 0) return !errno_means_no_flock();
    ::flock(probe.descriptor(), LOCK_UN);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the write that follows names this cause better
  }
  return true;
}

FileLock::FileLock(File file) : file_(std::move(file)) { file_.make_private(); }

FileLock::FileLock(FileLock&& other) noexcept
    : file_(std::move(other.file_)),
      stand_in_(std::move(other.stand_in_)),
      claim_(std::move(other.claim_)),
      held_since_fork_(std::exchange(other.held_since_fork_, std::nullopt)) {}

FileLock& FileLock::operator=(FileLock&& other) noexcept {
  std::swap(file_, other.file_);
  std::swap(stand_in_, other.stand_in_);
  std::swap(claim_, other.claim_);
  std::swap(held_since_fork_, other.held_since_fork_);
  return *this;
}

FileLock::~FileLock() {
  if (!is_held()) return;
  if (!claim_.empty()) discard(claim_);
  // Closing is not enough while a child that has not yet run exec() has a copy of the descriptor.
  if (!stand_in_) ::flock(file_.descriptor(), LOCK_UN);
}

bool FileLock::try_lock(Kind kind) {
  if (::flock(file_.descriptor(), (kind == Kind::shared ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK || errno == EINTR) return false;
    if (!errno_means_no_flock()) fail_io("lock", file_.path());
    if (!try_local_lock(kind)) return false;
  }
  held_since_fork_ = fork_count();
  return true;
}

bool FileLock::try_local_lock(Kind kind) {
  File stand_in = File::open_for_update("/dev/null");
  stand_in.make_private();
  if (lock_byte_for(stand_in, file_.path(), kind == Kind::shared ? F_RDLCK : F_WRLCK) != 0) {
    if (errno != EAGAIN && errno != EACCES) fail_io("lock", file_.path());
    return false;
  }
  if (kind == Kind::exclusive) claim();
  stand_in_ = std::move(stand_in);
  return true;
}

// Each machine writes its claim before it looks for others, so two cannot both miss each other. A claim of
// this machine is left from a killed process, or the kernel's lock would have been taken.
void FileLock::claim() {
  utsname machine{};
  ::uname(&machine);
  const std::string prefix = file_.path().filename().native() + std::string(kClaimInfix);
  const fs::path own = directory_of(file_.path()) / (prefix + machine.nodename);
  File::open_for_update(own);
  for (const fs::path& entry : entries_of(directory_of(own))) {
    const std::string name = entry.filename();
    if (entry == own || !name.starts_with(prefix)) continue;
    discard(own);
    fail(ErrorClass::busy,
         "the machine {} has claimed {}, on a file system without flock; if pulsepack no longer runs there, "
         "remove {}",
         quote(name.substr(prefix.size())), quote(file_.path().native()), quote(entry.native()));
  }
  claim_ = own;
}

bool FileLock::is_held() const { return held_since_fork_ == fork_count(); }

void FileLock::check_held() const {
  if (is_held()) return;
  fail(ErrorClass::usage,
       "{} was locked before fork(), and belongs to the parent process; make a new object in this one",
       quote(file_.path().native()));
}

bool is_open_for_writing(const fs::path& path) {
  // File servers refuse a lease for other reasons too.
  constexpr auto kLocal = std::to_array<std::uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC});
  const std::optional<File> file = File::open_if_exists(path);
  struct statfs system {};
  if (!file || ::fstatfs(file->descriptor(), &system) != 0 ||
      std::ranges::count(kLocal, static_cast<std::uint32_t>(system.f_type)) == 0)
    return false;
  // A writer that opens the file during the lease sends a signal, and the usual one would end the process.
  if (::fcntl(file->descriptor(), F_SETSIG, SIGURG) != 0) return false;
  if (::fcntl(file->descriptor(), F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  ::fcntl(file->descriptor(), F_SETLEASE, F_UNLCK);
  return false;
}

}  // namespace pulsepack
