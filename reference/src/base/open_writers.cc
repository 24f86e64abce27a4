#include "base/open_writers.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

namespace pulsepack {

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
