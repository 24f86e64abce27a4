// Watching and failing the library's file operations.
#pragma once

#include <functional>
#include <string_view>

#include "base/file.h"

namespace pulsepack::test {

struct SystemCall {
  std::string_view name;
  int descriptor = -1;
  const char* path = nullptr;
  const char* new_path = nullptr;
  bool only_reads = false;
};

// While it lives, `before` sees each call first, one at a time. It returns an errno to fail the call with,
// or 0. Syncs then cost no time, because they never reach the disk.
class Interception {
 public:
  explicit Interception(std::function<int(const SystemCall&)> before);
  Interception(const Interception&) = delete;
  ~Interception();
};

}  // namespace pulsepack::test
