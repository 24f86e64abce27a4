#include "trainers/save_uses.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "trainers/commit_markers.h"
#include "trainers/step_name.h"

namespace pulsepack {
namespace {

// Resolves every link in the path but the last component.
fs::path real_place_of(const fs::path& path) {
  std::error_code ignored;
  const fs::path named = path.has_filename() ? path : path.parent_path();
  return normal_path(fs::weakly_canonical(directory_of(named), ignored) / named.filename());
}

// The Hugging Face Trainer and Lightning load their best checkpoint when a run ends, and name it in each
// later one. Lightning's pickle comes first in its file, and has the path as a plain string.
std::optional<std::string> best_checkpoint_in(const std::vector<fs::path>& entries) {
  static const Pattern trainer(R"re("best_model_checkpoint"\s*:\s*"(?:[^"]*[/\\])?([^"/\\]+)/?")re");
  static const Pattern lightning(R"((?s)best_model_path.{1,16}?(?:[^\x00-\x1f]*/)([^/\x00-\x1f]+\.ckpt))");
  std::multimap<std::int64_t, fs::path, std::greater<>> by_time;
  for (const fs::path& entry : entries) {
    const fs::path file =
        entry.extension() == ".ckpt" || entry.filename() == kTrainerState ? entry : entry / kTrainerState;
    if (const std::optional<FileStatus> status = status_of(file)) by_time.emplace(status->modified_ns, file);
  }
  // The newest file may be half written, and so may those of a few saves that were killed.
  for (int tries = 0; const auto& [time, file] : by_time) {
    if (++tries > 8) break;
    const Pattern& best = file.extension() == ".ckpt" ? lightning : trainer;
    if (std::optional<std::string> name = best.group_in(start_of_file(file, 16 * kMiB))) return name;
  }
  return std::nullopt;
}

}  // namespace

const SaveUses::Links& SaveUses::links_in(const fs::path& entry) {
  constexpr int kMostEntries = 100'000;
  const auto [known, is_new] = links_.try_emplace({entry, modified_at(entry)});
  Links& links = known->second;
  if (!is_new) return links;
  const auto add = [&](const fs::path& path) {
    std::error_code is_no_link;
    const fs::path target = fs::read_symlink(path, is_no_link);
    if (!is_no_link) links.emplace(real_place_of(directory_of(path) / target), path);
  };
  add(entry);
  std::error_code error;
  fs::recursive_directory_iterator inner(entry, fs::directory_options::skip_permission_denied, error);
  for (int seen = 0; !error && inner != fs::end(inner) && seen < kMostEntries;
       inner.increment(error), ++seen) {
    if (std::error_code ignored; inner->is_symlink(ignored)) add(inner->path());
  }
  return links;
}

const SaveUses::Listing& SaveUses::listing_of(const fs::path& folder) {
  Listing& listing = listings_[folder];
  const auto start = std::chrono::steady_clock::now();
  if (start < listing.expires_at) return listing;
  const std::vector<fs::path> entries = entries_of(folder);
  listing = {.best = best_checkpoint_in(entries)};
  for (const fs::path& entry : entries) listing.links.merge(Links(links_in(entry)));
  listing.expires_at = start + 4 * (std::chrono::steady_clock::now() - start);
  return listing;
}

std::optional<std::string> SaveUses::needed_because(const fs::path& checkpoint, const fs::path& folder) {
  const fs::path real = real_place_of(checkpoint);
  std::error_code ignored;
  const fs::path real_folder = fs::weakly_canonical(folder, ignored);
  const Listing& listing = listing_of(real_folder);
  if (listing.best && is_within(real, real_folder / *listing.best))
    return "the trainer names it as its best checkpoint";
  for (auto found = listing.links.lower_bound(real); found != listing.links.end(); ++found) {
    const auto& [target, link] = *found;
    if (!is_within(target, real)) break;
    // The link may have been deleted with its own checkpoint since the listing.
    if (!is_within(link, real) && is_link(link))
      return fmt::format("{} links to it", quote(link.lexically_relative(real_folder).native()));
  }
  return std::nullopt;
}

}  // namespace pulsepack
