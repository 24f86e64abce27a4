#include "base/permissions.h"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>

namespace pulsepack {
namespace {

void check_permission_change(int result, const fs::path& path) {
  if (result != 0 && errno != EPERM && errno != EACCES && !errno_means_unsupported())
    fail_io("set the permissions of", path);
}

void copy_access_list(const char* name, const fs::path& from, const fs::path& to) {
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = ::lgetxattr(from.c_str(), name, list.data(), list.size());
  if (size >= 0) {
    check_permission_change(::lsetxattr(to.c_str(), name, list.data(), size, 0), to);
  } else if (errno == ENODATA) {
    ::lremovexattr(to.c_str(), name);  // an inherited access list would widen access
  }
}

void hand_on_permissions(const fs::path& from, const fs::path& to, bool is_final) {
  struct stat wanted {};
  struct stat present {};
  if (::lstat(from.c_str(), &wanted) != 0 || ::lstat(to.c_str(), &present) != 0) return;
  const bool is_folder = S_ISDIR(wanted.st_mode) && S_ISDIR(present.st_mode);
  if (!is_folder && !(S_ISREG(wanted.st_mode) && S_ISREG(present.st_mode))) return;

  if (wanted.st_gid != present.st_gid) check_permission_change(::lchown(to.c_str(), -1, wanted.st_gid), to);
  copy_access_list("system.posix_acl_access", from, to);
  if (is_folder) copy_access_list("system.posix_acl_default", from, to);
  mode_t mode = wanted.st_mode & (is_folder ? ALLPERMS : ACCESSPERMS);
  if (!is_final) mode |= is_folder ? S_IRWXU : S_IRUSR | S_IWUSR;
  check_permission_change(::chmod(to.c_str(), mode), to);
  if (is_final && wanted.st_uid != present.st_uid)
    check_permission_change(::lchown(to.c_str(), wanted.st_uid, -1), to);
}

}  // namespace

void prepare_permissions(const fs::path& original, const fs::path& replacement) {
  hand_on_permissions(original, replacement, false);
}

void copy_permissions(const fs::path& original, const fs::path& replacement) {
  hand_on_permissions(original, replacement, true);
}

}  // namespace pulsepack
