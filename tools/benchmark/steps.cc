#include "steps.h"

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack::bench {
namespace {

// Pads each number with zeros, so that step-9 sorts before step-10.
std::string numeric_key(const fs::path& path) {
  constexpr std::size_t kDigits = 24;
  const std::string name = path.filename().string();
  std::string key;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    if (digits > 0) key.append(kDigits - std::min(digits, kDigits), '0');
    const std::size_t size = std::max<std::size_t>(digits, 1);
    key.append(name, at, size);
    at += size;
  }
  return key;
}

// The folders and safetensors files in `folder`, ordered by the numbers in their names.
std::vector<fs::path> list_checkpoints(const fs::path& folder) {
  if (!fs::is_directory(folder)) fail(ErrorClass::not_found, "{} is not a folder", quote(folder.string()));
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (entry.is_directory() || entry.path().extension() == ".safetensors") paths.push_back(entry.path());
  }
  if (paths.size() < 2) {
    fail(ErrorClass::usage, "{} holds fewer than two checkpoints; give the folder that holds a run's steps",
         quote(folder.string()));
  }
  std::ranges::sort(paths, {}, numeric_key);
  return paths;
}

}  // namespace

Steps::Steps(const Settings& settings) : paths_(list_checkpoints(settings.folder)), tiles_(settings.tiles) {
  if (settings.last != 0 && settings.last < paths_.size())
    paths_.erase(paths_.begin(), paths_.end() - static_cast<std::ptrdiff_t>(settings.last));
  if (!settings.cast.empty()) caster_.emplace(settings.cast);
}

Snapshot Steps::load(std::size_t step) {
  Snapshot snapshot = Snapshot::load(paths_[step]);
  if (caster_) snapshot = caster_->cast(snapshot);
  return tiles_ > 1 ? snapshot.tiled(tiles_) : std::move(snapshot);
}

}  // namespace pulsepack::bench
