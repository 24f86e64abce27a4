// Preloaded, it makes the calls fail that LIMITED_FS_LACKS names, as cluster file systems do.
// With LIMITED_FS_UNTIL_GONE, that lasts only while the file of that name exists.
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool lacks(const char* feature, int cause) {
  const char* lacking = getenv("LIMITED_FS_LACKS");
  const char* until_gone = getenv("LIMITED_FS_UNTIL_GONE");
  if (lacking == NULL || strstr(lacking, feature) == NULL) return false;
  if (until_gone != NULL && access(until_gone, F_OK) != 0) return false;
  errno = cause;
  return true;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): those of the C library are reserved

int flock(int descriptor, int operation) {
  return lacks("flock", ENOSYS) ? -1 : (int)syscall(SYS_flock, descriptor, operation);
}

int ftruncate(int descriptor, off_t size) {
  return lacks("ftruncate", EOPNOTSUPP) ? -1 : (int)syscall(SYS_ftruncate, descriptor, size);
}

ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  return lacks("space", ENOSPC) ? -1 : syscall(SYS_pwrite64, descriptor, bytes, size, offset);
}

int fsync(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode) && lacks("folder-sync", EINVAL)) return -1;
  return (int)syscall(SYS_fsync, descriptor);
}

int rename(const char* from, const char* to) {
  static _Thread_local unsigned replacements = 0;
  struct stat status;
  if (stat(from, &status) == 0 && S_ISDIR(status.st_mode) && lacks("folder-rename", EMFILE)) return -1;
  if (access(to, F_OK) == 0 && ++replacements % 2 == 1 && lacks("quick-replace", EACCES)) return -1;
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
