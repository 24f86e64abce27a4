// Advisory locks on files, which die with their holder and which the child of a fork() does not hold.
#pragma once

#include "base/file.h"

namespace pulsepack {

// The lock is that of flock(). Where the file system has none, it is made of two parts: a lock in this
// machine's kernel, and for an exclusive lock a claim file beside the path, which other machines respect.
class FileLock {
 public:
  enum class Kind { shared, exclusive };

  // Whether flock() works on files in `directory`, or in its nearest ancestor if it is not there yet.
  // `lock_file` is a file in it that may exist.
  static bool is_supported_in(const fs::path& directory, const fs::path& lock_file);

  // Locks nothing yet.
  explicit FileLock(File file);
  FileLock(FileLock&& other) noexcept;
  FileLock& operator=(FileLock&& other) noexcept;
  ~FileLock();

  // False if somebody else has it. Throws `busy` for another machine's claim, which may never go away.
  bool try_lock(Kind kind);

  // False in the child of a fork().
  bool is_held() const;
  // Throws `usage` unless is_held().
  void check_held() const;
  // Whether the file system has no flock(), so that readers on other machines are not held off.
  bool is_local() const { return stand_in_.has_value(); }

  const File& file() const { return file_; }
  // A process that is given this descriptor keeps the lock even if this one is killed.
  int descriptor() const { return (stand_in_ ? *stand_in_ : file_).descriptor(); }

 private:
  bool try_local_lock(Kind kind);
  void claim();

  File file_;
  std::optional<File> stand_in_;
  fs::path claim_;
  std::optional<std::uint64_t> held_since_fork_;
};

// What a claim file's name adds to the name of the locked file, before the name of the machine.
constexpr std::string_view kClaimInfix = ".held-by-";

// Asks the kernel, by a file lease. False if it cannot tell: on a network file system, or for another user's
// file.
bool is_open_for_writing(const fs::path& path);

}  // namespace pulsepack
