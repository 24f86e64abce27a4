#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "chain/candidate_base.h"
#include "checkpoint/file_names.h"
#include "checkpoint/state_folder.h"
#include "pull/files_on_disk.h"
#include "pull/obstacles.h"
#include "pulsepack/advice.h"
#include "repository/origin_stores.h"
#include "store/hub.h"

namespace pulsepack {
namespace {

struct LocalWeights {
  std::uint64_t size = 0;
  bool is_overwritten = false;
  std::set<Digest> unmatched;  // the hashes of its tensors, or of all its bytes, that no step has matched yet
  std::size_t hashes = 0;      // the size of `unmatched` before any matching
  bool is_cut = false;         // it should be a safetensors file, and does not parse
};

using WeightsByPath = std::map<std::string, LocalWeights>;

// The weights at the step's paths, and those in the top folder or in one where the step has weights.
WeightsByPath find_local_weights(const fs::path& directory, const Layout& layout,
                                 std::span<const std::string> exclude) {
  WeightsByPath found;
  const auto add = [&](const std::string& path, bool is_overwritten) {
    std::error_code ignored;
    if (path_matches(exclude, path) || !fs::is_regular_file(directory / path, ignored)) return;
    const std::uint64_t size = status_of(directory / path).value_or(FileStatus{}).size;
    if (size != 0) found.insert({path, {size, is_overwritten}});
  };
  const bool names_weights = std::ranges::any_of(layout.files(), has_tensor_format, &FileEntry::path);
  std::set<fs::path> folders{""};
  for (const FileEntry& file : layout.files()) {
    const bool is_weights = file.kind == FileKind::safetensors ||
                            (names_weights ? has_tensor_format(file.path) : file.own_size >= kMiB);
    if (!is_weights) continue;
    add(file.path, true);
    folders.insert(fs::path(file.path).parent_path());
  }
  for (const fs::path& folder : folders) {
    if (!is_folder(directory / folder)) continue;
    for (const fs::path& entry : entries_of(directory / folder)) {
      if (has_tensor_format(entry.filename().native())) add(folder / entry.filename(), false);
    }
  }
  return found;
}

void hash_local_weights(const fs::path& directory, const StepContents& step, WeightsByPath& weights,
                        Workers& workers) {
  InputOptions input;
  for (const FileEntry& file : step.layout->files()) {
    if (file.kind == FileKind::opaque && is_safetensors_name(file.path)) input.opaque.push_back(file.path);
  }
  std::vector<std::string> only;
  for (const auto& [path, file] : weights) only.push_back(path.substr(0, path.find('/')));
  LocalCheckpoint local(directory, input, std::move(only), LocalCheckpoint::Purpose::base);
  const Layout& layout = local.layout();
  ItemSet items;
  for (const Item& item : layout.items()) {
    // Headers are skipped, so that the sharding does not matter.
    const FileEntry& file = layout.files()[item.file];
    const bool is_header = items.size() >= layout.tensors().size() && file.kind == FileKind::safetensors;
    items.push_back(!is_header && weights.contains(file.path));
  }
  const DigestTable digests = run_pass({layout, items}, local, workers,
                                       {.activity = "checking local files", .scheme = step.scheme()});
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Item& item = layout.items()[i];
    if (!items[i]) continue;
    const FileEntry& entry = layout.files()[item.file];
    LocalWeights& file = weights.at(entry.path);
    file.unmatched.insert(digests.item_digest(item).value().hash);
    file.hashes = file.unmatched.size();
    file.is_cut = entry.kind == FileKind::opaque && is_safetensors_name(entry.path) &&
                  !path_matches(input.opaque, entry.path);
  }
}

// Whether the local file, cut as the step's, has the hash of the step's item.
bool has_item(const fs::path& local, const FileEntry& file, const Digest& hash, DigestScheme scheme,
              Workers& workers) {
  const Layout layout({file}, {});
  FilesOnDisk source(layout, [&](const std::string&) { return local; });
  return hash_items(source, scheme, workers).front().hash == hash;
}

void mark_matched(const fs::path& directory, WeightsByPath& weights, const StepContents& contents,
                  const ItemSet& items, Workers& workers) {
  const Layout& layout = *contents.layout;
  std::set<Digest> hashes;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!items[i]) continue;
    const FileEntry& entry = layout.files()[layout.items()[i].file];
    hashes.insert(contents.items[i].hash);
    if (entry.segments.empty()) continue;
    // A match lets the file be overwritten, so the manifest's word for a plain hash is not enough.
    for (auto& [path, file] : weights) {
      if (file.size == entry.own_size && file.unmatched.contains(entry.plain_hash) &&
          has_item(directory / path, entry, contents.items[i].hash, contents.scheme(), workers))
        file.unmatched.erase(entry.plain_hash);
    }
  }
  for (auto& [path, file] : weights)
    std::erase_if(file.unmatched, [&](const Digest& hash) { return hashes.contains(hash); });
}

// Tells another checkpoint from damage: it is well formed, and differs in each file and in most tensors.
bool are_all_replaced(const WeightsByPath& weights) {
  std::size_t hashes = 0;
  std::size_t unmatched = 0;
  for (const auto& [path, file] : weights) {
    if (file.is_cut || file.unmatched.empty()) return false;
    hashes += file.hashes;
    unmatched += file.unmatched.size();
  }
  return unmatched >= 2 && 2 * unmatched > hashes;
}

// The inode's change time. Unlike the modification time, `mv` and `cp -p` do not preserve it.
std::pair<std::int64_t, std::int64_t> change_time_of(const fs::path& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return {};
  return {status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

[[noreturn]] void fail_other_checkpoint(const fs::path& directory, const std::string& path) {
  fail(ErrorClass::usage, {Advice::other_directory, Advice::overwrite},
       "{} holds another checkpoint: no step that the store keeps has the weights in {}",
       quote(directory.native()), quote(path));
}

// The file that shows the directory to hold another checkpoint. Null if none does.
const std::string* foreign_weights(const WeightsByPath& weights) {
  std::uint64_t matched = 0;
  std::uint64_t unmatched = 0;
  const WeightsByPath::value_type* largest = nullptr;
  for (const auto& entry : weights) {
    const LocalWeights& file = entry.second;
    (file.unmatched.empty() ? matched : unmatched) += file.size;
    if (file.unmatched.empty()) continue;
    if (file.is_overwritten) return &entry.first;
    if (largest == nullptr || file.size > largest->second.size) largest = &entry;
  }
  // Allow some unmatched bytes, such as optimizer state. But one small matching file is not enough.
  constexpr std::uint64_t kMostUnmatchedPerMatched = 10;
  return unmatched > kMostUnmatchedPerMatched * matched ? &largest->first : nullptr;
}

// The origin's weights may be overwritten too, for as long as its store or the hub still has them.
void mark_matched_by_origin(const fs::path& directory, const ChainView& view, const Origin& origin,
                            WeightsByPath& weights, Workers& workers) {
  const Repository& fork = view.repository();
  if (origin.is_on_hub()) {
    HubName name = HubName::parse(origin.location).value();
    name.revision = origin.commit;
    // Only the anchor says which folder of the repository the run started from.
    const auto anchors = borrowing_anchors(view.all_records());
    if (anchors.empty()) return;
    const Loan loan = fetch_edge_root(fork, anchors.back().second).loan.value_or(Loan{});
    for (const OriginFile& file : loan.files) name.folder = file.path.substr(0, file.path.rfind('/') + 1);
    for (const HubFile& listed :
         list_hub_folder(name, fork.origin_route().network, workers.runtime()).files) {
      const auto local = weights.find(fs::path(listed.path).filename());
      if (local != weights.end() &&
          is_copy_of(listed, File::open(directory / local->first), workers.runtime()))
        local->second.unmatched.clear();
    }
    return;
  }
  const auto [parent, record] = find_origin_step(fork, origin);
  const StepContents contents = fetch_contents(parent.repository(), origin.run, record);
  // The two runs may hash in different ways.
  WeightsByPath again = weights;
  for (auto& [path, file] : again) file.unmatched.clear();
  hash_local_weights(directory, contents, again, workers);
  mark_matched(directory, again, contents, kept_items(*contents.layout, record), workers);
  for (const auto& [path, file] : again) {
    if (file.unmatched.empty() && file.hashes != 0) weights.at(path).unmatched.clear();
  }
}

}  // namespace

void refuse_other_checkpoint(const fs::path& directory, const ChainView& view, const StepRecord& target,
                             const PullerOptions& options, Workers& workers) {
  // The files of an unfinished restore came from a store, so they may be overwritten.
  if (options.overwrite || status_of(directory / kUnfinishedMarker)) return;
  const auto is_state = [](const fs::path& entry) { return entry.filename() == kStateFolder; };
  if (std::ranges::all_of(entries_of(directory), is_state)) return;
  const StepContents step = fetch_contents(view.repository(), view.identity().run, target);
  WeightsByPath weights = find_local_weights(directory, *step.layout, options.exclude);
  if (weights.empty()) return;
  hash_local_weights(directory, step, weights, workers);
  const auto match = [&](const StepRecord& record, const StepContents& contents) {
    mark_matched(directory, weights, contents, kept_items(*contents.layout, record), workers);
    return foreign_weights(weights) == nullptr;
  };
  if (match(target, step)) return;
  if (const std::optional<Origin>& origin = view.chain().origin) {
    try {
      mark_matched_by_origin(directory, view, *origin, weights, workers);
    } catch (const Error& error) {
      // These weights may then be the origin's last copy.
      if (error.error_class() == ErrorClass::cancelled) throw;
    }
    if (foreign_weights(weights) == nullptr) return;
  }
  search_likely_bases(view, {view.head().serial, &step, nullptr, match, SIZE_MAX}, workers.runtime());
  if (const std::string* path = foreign_weights(weights)) fail_other_checkpoint(directory, *path);
}

void refuse_replaced_copy(const PullFolder& folder, const CurrentRecord& current,
                          const StepContents& contents, const ChainView& view, const PullerOptions& options,
                          Workers& workers) {
  if (options.overwrite) return;
  const fs::path& directory = folder.directory();
  WeightsByPath weights = find_local_weights(directory, *contents.layout, options.exclude);
  std::erase_if(weights, [&](const auto& file) { return find_owned(current.files, file.first) == nullptr; });
  // Hash only if every file changed since the last pull, so that an ordinary update reads them once.
  const auto pulled_at = change_time_of(folder.current_record());
  const auto is_touched = [&](const auto& file) {
    return change_time_of(directory / file.first) > pulled_at;
  };
  if (weights.empty() || !std::ranges::all_of(weights, is_touched)) return;
  hash_local_weights(directory, contents, weights, workers);
  mark_matched(directory, weights, contents, all_items(*contents.layout), workers);
  if (!are_all_replaced(weights)) return;
  const auto match = [&](const StepRecord& record, const StepContents& step) {
    mark_matched(directory, weights, step, kept_items(*step.layout, record), workers);
    return !are_all_replaced(weights);
  };
  const StepContents head = fetch_contents(view.repository(), view.identity().run, view.head());
  search_likely_bases(view, {view.head().serial, &head, nullptr, match, SIZE_MAX}, workers.runtime());
  if (are_all_replaced(weights)) fail_other_checkpoint(directory, weights.begin()->first);
}

}  // namespace pulsepack
