#include "checkpoint/file_set.h"

#include <algorithm>

namespace pulsepack {

std::shared_ptr<const File> FileSet::get(std::uint32_t file) {
  constexpr std::size_t kMostOpen = 32;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(recent_, [&](const auto& entry) { return entry.first == file; });
  if (found != recent_.end()) {
    std::rotate(found, found + 1, recent_.end());
  } else {
    if (recent_.size() == kMostOpen) recent_.erase(recent_.begin());
    recent_.emplace_back(file, std::make_shared<const File>(open_(file)));
  }
  return recent_.back().second;
}

}  // namespace pulsepack
