#include "checkpoint/link_rule.h"

#include <algorithm>

#include "checkpoint/file_names.h"

namespace pulsepack {
namespace {

bool lies_within(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

// Credentials are kept under such names, and may lie in a home folder beside any weights.
bool is_private_name(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') && name != ".metadata" && name != ".gitattributes" && !has_tensor_format(name);
}

// Whether the paths part at names like checkpoint-100 and checkpoint-200.
bool is_in_same_series(const fs::path& target, const fs::path& root) {
  const auto [own, other] = std::mismatch(root.begin(), root.end(), target.begin(), target.end());
  const auto letters_of = [](std::string name) {
    std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
    return name;
  };
  return own != root.end() && other != target.end() && letters_of(*own) == letters_of(*other);
}

}  // namespace

LinkRule::LinkRule(const fs::path& root) {
  std::error_code error;
  root_ = fs::canonical(root, error);
  if (error) root_ = fs::absolute(root, error);
}

std::optional<fs::path> LinkRule::forbidden_target(const fs::path& entry, bool leads_to_file) {
  std::error_code error;
  if (!fs::is_symlink(entry, error)) return std::nullopt;
  const fs::path target = fs::canonical(entry, error);
  if (error) return entry;
  if (lies_within(target, root_)) return std::nullopt;
  const fs::path folder = target.parent_path();
  const bool is_of_a_model =
      leads_to_file && !is_private_name(target) &&
      (has_tensor_format(entry.filename().native()) || folder.filename() == "blobs" ||
       folder.parent_path().filename() == "blobs" ||
       ((classify_file(target.filename().native()).is_model_companion || is_in_same_series(target, root_)) &&
        lies_with_weights(target)));
  return is_of_a_model ? std::nullopt : std::optional(target);
}

// Looks in the target's folder, and in those around it that are not also around the checkpoint.
bool LinkRule::lies_with_weights(const fs::path& target) {
  for (fs::path folder = target.parent_path(); !holds_weights(folder); folder = folder.parent_path()) {
    if (is_private_name(folder) || lies_within(root_, folder.parent_path())) return false;
  }
  return true;
}

bool LinkRule::holds_weights(const fs::path& folder) {
  const auto [known, is_new] = known_folders_.try_emplace(folder, false);
  if (!is_new) return known->second;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && !known->second && entry != fs::end(entry);
       entry.increment(error)) {
    known->second = has_tensor_format(entry->path().filename().native());
  }
  return known->second;
}

}  // namespace pulsepack
