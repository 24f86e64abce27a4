#include "trainers/trainer_save.h"

#include <algorithm>

#include "base/text.h"

namespace pulsepack {

std::vector<fs::path> SavePlace::parts() const {
  if (only.empty()) return {path};
  std::vector<fs::path> parts;
  for (const std::string& name : only) parts.push_back(path / name);
  return parts;
}

std::string SavePlace::describe() const {
  if (only.empty()) return quote(path.native());
  const auto weights = std::ranges::find(only, FileRole::weights, role_of);
  return quote((path / (weights != only.end() ? *weights : only.front())).native());
}

TrainerSave::TrainerSave(SavePlace place, std::span<const ScannedEntry> entries) : place_(std::move(place)) {
  for (const ScannedEntry& entry : entries) {
    if (!entry.status.is_regular) {
      empty_folders_.push_back(entry.path);
      continue;
    }
    SavedFile& file = files_[entry.path] = {entry.status, role_of(entry.path), entry.location};
    file.status.links = 0;  // a backup by hard link changes nothing
    std::int64_t& latest = latest_.try_emplace(file.role, file.status.modified_ns).first->second;
    latest = std::max(latest, file.status.modified_ns);
  }
}

TrainerSave TrainerSave::scan(const SavePlace& place, const InputOptions& input) {
  if (!is_folder(place.path)) return {place, std::vector{scan_file(place.path)}};
  return {place, scan_directory(place.path, input.exclude, nullptr, place.only, links_of(input))};
}

std::int64_t TrainerSave::saved_at() const {
  if (has_model()) return latest_.at(model_role());
  std::int64_t latest = 0;
  for (const auto& [role, time] : latest_) latest = std::max(latest, time);
  return latest;
}

std::int64_t TrainerSave::begun_at() const {
  std::int64_t earliest = saved_at();
  for (const auto& [name, file] : files_) {
    if (file.role == model_role() && !file.is_link()) earliest = std::min(earliest, file.status.modified_ns);
  }
  return earliest;
}

bool TrainerSave::SavedFile::is_link() const {
  std::error_code ignored;
  return pulsepack::is_link(location) || fs::hard_link_count(location, ignored) != 1;
}

bool TrainerSave::is_same_but_for_logs(const TrainerSave& other) const {
  const auto is_subset = [](const TrainerSave& part, const TrainerSave& whole) {
    return std::ranges::all_of(part.files_, [&](const auto& file) {
      const auto same = whole.files_.find(file.first);
      return file.second.role == FileRole::log ||
             (same != whole.files_.end() && same->second.status == file.second.status);
    });
  };
  return is_subset(*this, other) && is_subset(other, *this);
}

}  // namespace pulsepack
