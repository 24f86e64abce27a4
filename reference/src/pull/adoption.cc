#include "pull/adoption.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"
#include "chain/candidate_base.h"
#include "checkpoint/file_names.h"
#include "checkpoint/shard_check.h"
#include "checkpoint/state_folder.h"

namespace pulsepack {
namespace {

struct LocalWeights {
  std::uint64_t size = 0;
  bool is_overwritten = false;
  std::set<Digest> unmatched;  // the hashes of its tensors, or of all its bytes, that no step has shown yet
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
  const bool names_weights = std::ranges::any_of(layout.files(), is_weights_name, &FileEntry::path);
  std::set<fs::path> folders{""};
  for (const FileEntry& file : layout.files()) {
    const bool is_weights = file.kind == FileKind::safetensors ||
                            (names_weights ? is_weights_name(file.path) : file.own_size >= kMiB);
    if (!is_weights) continue;
    add(file.path, true);
    folders.insert(fs::path(file.path).parent_path());
  }
  for (const fs::path& folder : folders) {
    std::error_code ignored;
    if (!fs::is_directory(directory / folder, ignored)) continue;
    for (const fs::path& entry : entries_of(directory / folder)) {
      if (is_weights_name(entry.filename().native())) add(folder / entry.filename(), false);
    }
  }
  return found;
}

void hash_local_weights(const fs::path& directory, const Layout& step, WeightsByPath& weights,
                        Workers& workers) {
  InputOptions input;
  for (const FileEntry& file : step.files()) {
    if (file.kind == FileKind::opaque && is_safetensors_name(file.path)) input.opaque.push_back(file.path);
  }
  std::vector<std::string> only;
  for (const auto& [path, file] : weights) only.push_back(path.substr(0, path.find('/')));
  LocalCheckpoint local(directory, input, std::move(only), LocalCheckpoint::Purpose::base);
  const Layout& layout = local.layout();
  ItemSet items;
  for (const Item& item : layout.items()) {
    // A header only says how the tensors are sharded.
    const FileEntry& file = layout.files()[item.file];
    const bool is_header = items.size() >= layout.tensors().size() && file.kind == FileKind::safetensors;
    items.push_back(!is_header && weights.contains(file.path));
  }
  const DigestTable digests = run_pass({layout, items}, local, workers, {"checking local files"});
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Item& item = layout.items()[i];
    if (items[i])
      weights.at(layout.files()[item.file].path).unmatched.insert(digests.item_digest(item).value().hash);
  }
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
  // An optimizer's state or a second format may lie beside a step, but two models can share a small file too.
  constexpr std::uint64_t kMostUnmatchedPerMatched = 10;
  return unmatched > kMostUnmatchedPerMatched * matched ? &largest->first : nullptr;
}

}  // namespace

void refuse_other_checkpoint(const fs::path& directory, const ChainView& view, const StepRecord& target,
                             const PullerOptions& options, Workers& workers) {
  // What a restore left half done came from a store.
  if (options.overwrite || status_of(directory / kUnfinishedMarker)) return;
  const auto is_state = [](const fs::path& entry) { return entry.filename() == kStateFolder; };
  if (std::ranges::all_of(entries_of(directory), is_state)) return;
  const StepContents step = fetch_contents(view.store(), view.identity().run, target);
  WeightsByPath weights = find_local_weights(directory, *step.layout, options.exclude);
  if (weights.empty()) return;
  hash_local_weights(directory, *step.layout, weights, workers);
  const auto match = [&](const StepRecord& record, const StepContents& contents) {
    const ItemSet kept = kept_items(*contents.layout, record);
    std::set<Digest> hashes;
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (kept[i]) hashes.insert(plain_hash_of(*contents.layout, contents.items, i));
    }
    for (auto& [path, file] : weights)
      std::erase_if(file.unmatched, [&](const Digest& hash) { return hashes.contains(hash); });
    return foreign_weights(weights) == nullptr;
  };
  if (match(target, step)) return;
  search_likely_bases(view, {view.head().serial, &step, nullptr, match, SIZE_MAX}, workers.runtime());
  if (const std::string* path = foreign_weights(weights)) {
    fail(ErrorClass::usage,
         "{} holds another checkpoint: no step that the store keeps has the weights in {}; name another "
         "directory, "
         "or run `pulsepack pull --overwrite` on it once to replace the files that the step has",
         quote(directory.native()), quote(*path));
  }
}

}  // namespace pulsepack
