// Access to the files of a layout, with a bounded number of descriptors.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/file.h"

namespace pulsepack {

// Opens files by index when they are asked for, and keeps the most recent ones open. Thread-safe.
class FileSet {
 public:
  using Opener = std::function<File(std::uint32_t file)>;

  explicit FileSet(Opener open) : open_(std::move(open)) {}

  std::shared_ptr<const File> get(std::uint32_t file);
  void close_all() {
    const std::scoped_lock lock(mutex_);
    recent_.clear();
  }

 private:
  Opener open_;
  std::mutex mutex_;
  std::vector<std::pair<std::uint32_t, std::shared_ptr<const File>>> recent_;
};

}  // namespace pulsepack
