#include "checkpoint/directory_scan.h"

#include <algorithm>
#include <ctime>
#include <map>
#include <thread>

#include "base/fail.h"
#include "base/text.h"
#include "format/layout.h"
#include "format/limits.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

[[noreturn]] void refuse_entry(const fs::path& location, std::string_view fault) {
  fail(ErrorClass::bad_checkpoint, {Advice::exclude}, "{} {}, which a checkpoint cannot hold",
       quote(location.string()), fault);
}

void check_scanned_path(const std::string& path) {
  try {
    check_path(path);
  } catch (const Error& error) {
    const bool is_too_long = error.error_class() == ErrorClass::limit;
    fail_because(is_too_long ? error : error.with_class(ErrorClass::bad_checkpoint), {Advice::exclude},
                 "{}, so it needs another name", error.what());
  }
}

// The status of a regular file or a directory. Refuses all else.
FileStatus examine_entry(const fs::path& location) {
  std::error_code error;
  const fs::file_status type = fs::status(location, error);
  if (error == std::errc::too_many_symbolic_link_levels)
    refuse_entry(location, "is a loop of symbolic links");
  const std::optional<FileStatus> status = status_of(location);
  if (!status) {
    if (is_link(location)) refuse_entry(location, "is a symbolic link to nothing");
    fail_changed(location, "vanished");
  }
  if (!status->is_regular && !fs::is_directory(type)) {
    refuse_entry(location, "is a socket, a pipe or a device");
  }
  return *status;
}

// A link may lead anywhere inside the checkpoint. Outside it, it may lead only to one file of a model:
// weights, a file that lies with weights, or a blob of a hub's cache.
class LinkRule {
 public:
  explicit LinkRule(const fs::path& root) {
    std::error_code error;
    root_ = fs::canonical(root, error);
    if (error) root_ = fs::absolute(root, error);
  }

  // Where `entry` leads, if it is a link that breaks the rule.
  std::optional<fs::path> forbidden_target(const fs::path& entry, bool leads_to_file) {
    if (!is_link(entry)) return std::nullopt;
    std::error_code error;
    const fs::path target = fs::canonical(entry, error);
    if (error) return entry;
    if (is_within(target, root_) || (leads_to_file && is_model_file(entry, target))) return std::nullopt;
    return target;
  }

 private:
  // Credentials have hidden names, and may lie in a home folder beside any weights.
  static bool is_private_name(const fs::path& path) {
    const std::string name = path.filename();
    return name.starts_with('.') && name != ".metadata" && name != ".gitattributes" &&
           !has_tensor_format(name);
  }

  bool is_model_file(const fs::path& link, const fs::path& target) {
    if (is_private_name(target)) return false;
    const fs::path folder = target.parent_path();
    if (folder.filename() == "blobs" || folder.parent_path().filename() == "blobs") return true;
    if (has_tensor_format(link.filename().native())) return true;
    // A project's folder may hold weights and secrets side by side, so not every file beside weights counts.
    return (classify_file(target.filename().native()).is_model_companion || is_in_same_series(target)) &&
           lies_with_weights(target);
  }

  // Whether the first names in which the two paths differ are like checkpoint-100 and checkpoint-200.
  bool is_in_same_series(const fs::path& target) const {
    const auto [own, other] = std::ranges::mismatch(root_, target);
    return own != root_.end() && other != target.end() && without_digits(*own) == without_digits(*other);
  }

  // Looks in the target's folder, and in the folders above it that do not also hold the checkpoint.
  bool lies_with_weights(const fs::path& target) {
    for (fs::path folder = target.parent_path(); !holds_weights(folder); folder = folder.parent_path()) {
      if (is_private_name(folder) || is_within(root_, folder.parent_path())) return false;
    }
    return true;
  }

  bool holds_weights(const fs::path& folder) {
    const auto [known, is_new] = holds_weights_.try_emplace(folder, false);
    if (!is_new) return known->second;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && !known->second && entry != fs::end(entry);
         entry.increment(error)) {
      known->second = has_tensor_format(entry->path().filename().native());
    }
    return known->second;
  }

  fs::path root_;
  std::map<fs::path, bool> holds_weights_;
};

struct DirectoryWalk {
  std::span<const std::string> exclude;
  std::vector<std::string>* excluded;
  std::span<const std::string> only;
  Links links;
  LinkRule link_rule;
  std::vector<ScannedEntry> entries;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ancestors;  // device and inode

  void add_contents(const fs::path& directory, const FileStatus& status, const std::string& prefix) {
    const std::pair identity(status.device, status.inode);
    if (std::ranges::find(ancestors, identity) != ancestors.end()) {
      refuse_entry(directory, "is a loop of symbolic links");
    }
    ancestors.push_back(identity);
    for (const fs::path& entry : entries_of(directory)) {
      const std::string name = entry.filename();
      if (name == kStateFolder || name.ends_with(kTemporarySuffix)) continue;
      if (prefix.empty() && !only.empty() && std::ranges::find(only, name) == only.end()) continue;
      if (!path_matches(exclude, prefix + name)) {
        add_if_usable(directory / name, prefix + name);
      } else if (excluded != nullptr) {
        excluded->push_back(prefix + name);
      }
    }
    if (!status_of(directory)) fail_changed(directory, "vanished");
    ancestors.pop_back();
  }

  void add_if_usable(const fs::path& location, const std::string& path) {
    const std::size_t depth = ancestors.size();
    try {
      add(location, path);
    } catch (const Error& error) {
      if (links != Links::usable || error.error_class() != ErrorClass::bad_checkpoint) throw;
      ancestors.resize(depth);
    }
  }

  void check_link(const fs::path& location, const FileStatus& status) {
    const std::optional<fs::path> target = link_rule.forbidden_target(location, status.is_regular);
    if (!target) return;
    fail(ErrorClass::bad_checkpoint, {Advice::exclude, Advice::follow_links},
         "{} is a link to the {} {}, outside the checkpoint", quote(location.string()),
         status.is_regular ? "file" : "folder", quote(target->string()));
  }

  void add(const fs::path& location, const std::string& path) {
    check_scanned_path(path);
    const FileStatus status = examine_entry(location);
    if (links == Links::of_models) check_link(location, status);
    const std::size_t count = entries.size();
    if (!status.is_regular) add_contents(location, status, path + '/');
    if (entries.size() > count) return;
    if (count == limits::kFiles) {
      fail(ErrorClass::limit, {Advice::exclude}, "the checkpoint has more than {} files, counting {}", count,
           quote(path));
    }
    entries.push_back({path, location, status.is_regular ? status : FileStatus{}});
  }
};

std::int64_t file_clock_ns() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return now.tv_sec * std::int64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace

std::vector<ScannedEntry> scan_directory(const fs::path& root, std::span<const std::string> exclude,
                                         std::vector<std::string>* excluded,
                                         std::span<const std::string> only, Links links) {
  DirectoryWalk walk{exclude, excluded, only, links, LinkRule(root)};
  walk.add_contents(root, examine_entry(root), "");
  std::ranges::sort(walk.entries, {}, &ScannedEntry::path);
  return std::move(walk.entries);
}

bool holds_file(std::span<const ScannedEntry> entries, const std::string& path) {
  const auto found = std::ranges::lower_bound(entries, path, {}, &ScannedEntry::path);
  return found != entries.end() && found->path == path && found->status.is_regular;
}

ScannedEntry scan_file(const fs::path& location) {
  const std::string name = location.filename();
  check_scanned_path(name);
  return {name, location, examine_entry(location)};
}

void wait_until_writes_show(std::span<const ScannedEntry> entries) {
  // A file time further ahead comes from another machine's clock.
  constexpr std::int64_t kLongestTickNs = 20'000'000;
  for (const ScannedEntry& entry : entries) {
    const std::int64_t modified = entry.status.modified_ns;
    for (auto now = file_clock_ns(); now <= modified && modified < now + kLongestTickNs;
         now = file_clock_ns()) {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }
}

void fail_changed(const fs::path& location, std::string_view event) {
  fail(ErrorClass::bad_checkpoint,
       "{} {} while the checkpoint was being read; try again once it is completely saved",
       quote(location.string()), event);
}

void check_same_file(const ScannedEntry& entry, const std::optional<FileStatus>& now) {
  const FileStatus& before = entry.status;
  if (!now) fail_changed(entry.location, "vanished");
  if (now->device != before.device || now->inode != before.inode)
    fail_changed(entry.location, "was replaced");
  if (now->size != before.size || now->modified_ns != before.modified_ns)
    fail_changed(entry.location, "changed");
}

}  // namespace pulsepack
