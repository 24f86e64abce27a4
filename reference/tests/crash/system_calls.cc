#include "crash/system_calls.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <mutex>

namespace pulsepack::test {
namespace {

std::recursive_mutex call_mutex;
std::vector<std::function<int(const SystemCall&)>> interceptors;  // only the last is asked
bool is_inside_interceptor = false;

template <typename Real>
auto intercept(const SystemCall& call, const Real& real) -> decltype(real()) {
  const std::scoped_lock lock(call_mutex);
  if (interceptors.empty() || is_inside_interceptor) return real();
  is_inside_interceptor = true;
  errno = interceptors.back()(call);
  is_inside_interceptor = false;
  if (errno != 0) return -1;
  return call.name == "fsync" ? 0 : real();
}

}  // namespace

Interception::Interception(std::function<int(const SystemCall&)> before) {
  interceptors.push_back(std::move(before));
}

Interception::~Interception() { interceptors.pop_back(); }

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl*, readability-identifier-naming): the linker's names
extern "C" {

int __real_open(const char* path, int flags, ...);
decltype(::pread) __real_pread;
decltype(::pwrite) __real_pwrite;
decltype(::ftruncate) __real_ftruncate;
decltype(::fsync) __real_fsync;
int __real_rename(const char* from, const char* to);
decltype(::unlink) __real_unlink;
int __real_mkdir(const char* path, mode_t mode);
decltype(::rmdir) __real_rmdir;

// NOLINTNEXTLINE(cert-dcl50-cpp)
int __wrap_open(const char* path, int flags, ...) {
  std::va_list arguments;
  va_start(arguments, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  return intercept({.name = "open", .path = path, .only_reads = (flags & O_CREAT) == 0},
                   [&] { return __real_open(path, flags, mode); });
}

ssize_t __wrap_pread(int descriptor, void* out, size_t size, off_t offset) {
  return intercept({.name = "pread", .descriptor = descriptor, .only_reads = true},
                   [&] { return __real_pread(descriptor, out, size, offset); });
}

// A long write stops short, as it may, so that a failure can come in the middle of it.
ssize_t __wrap_pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  constexpr size_t kLongestWrite = 8192;
  return intercept({"pwrite", descriptor},
                   [&] { return __real_pwrite(descriptor, bytes, std::min(size, kLongestWrite), offset); });
}

int __wrap_ftruncate(int descriptor, off_t size) {
  return intercept({"ftruncate", descriptor}, [&] { return __real_ftruncate(descriptor, size); });
}

int __wrap_fsync(int descriptor) {
  return intercept({"fsync", descriptor}, [&] { return __real_fsync(descriptor); });
}

int __wrap_rename(const char* from, const char* to) {
  return intercept({"rename", -1, from, to}, [&] { return __real_rename(from, to); });
}

int __wrap_unlink(const char* path) {
  return intercept({"unlink", -1, path}, [&] { return __real_unlink(path); });
}

int __wrap_mkdir(const char* path, mode_t mode) {
  return intercept({"mkdir", -1, path}, [&] { return __real_mkdir(path, mode); });
}

int __wrap_rmdir(const char* path) {
  return intercept({"rmdir", -1, path}, [&] { return __real_rmdir(path); });
}
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl*, readability-identifier-naming)

}  // namespace pulsepack::test
