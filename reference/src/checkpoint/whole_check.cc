// Refusing a checkpoint whose files show that they are not all there.
#include <algorithm>
#include <map>
#include <regex>
#include <set>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/cut_files.h"
#include "checkpoint/json_scan.h"
#include "checkpoint/local_checkpoint.h"
#include "format/limits.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kLargestShardIndex = 256 * kMiB;

// Lets the user's exclusions excuse absent files, and records each file that they excuse.
struct Excuses {
  std::span<const std::string> exclude;
  std::vector<std::string> files;

  bool excuse(const std::string& path) {
    if (!path_matches(exclude, path)) return false;
    files.push_back(path);
    return true;
  }
};

// NAME.index.json, which may have a variant such as `.fp16` on either side of `.index`.
bool may_be_shard_index(const ScannedEntry& entry) {
  const std::string_view name = last_component(entry.path);
  return entry.status.is_regular && name.ends_with(".json") && !is_attribute_file(name) &&
         name.find(".index.") != std::string::npos;
}

// The paths that an index names, or none if it has no weight_map.
std::optional<std::set<std::string>> read_weight_map(const ScannedEntry& index) {
  if (index.status.size > kLargestShardIndex)
    fail(ErrorClass::limit, "it is larger than the limit of 256 MiB");
  const fs::path folder = fs::path(index.path).parent_path();
  std::set<std::string> shards;
  std::optional<std::string> last_shard;
  const auto take = [&](std::string_view /*tensor*/, std::string_view shard) {
    if (last_shard == shard) return;
    last_shard = shard;
    shards.insert((folder / shard).lexically_normal());
    if (shards.size() > limits::kFiles)
      fail(ErrorClass::limit, "it names more than {} files", limits::kFiles);
  };
  if (!read_shard_index(read_file(index.location, kLargestShardIndex), take)) return std::nullopt;
  return shards;
}

// Hub clients fetch every JSON file, but only the safetensors among several copies of the weights.
bool is_for_another_copy(const ScannedEntry& index, const std::set<std::string>& shards,
                         std::span<const ScannedEntry> entries) {
  const fs::path folder = fs::path(index.path).parent_path();
  return std::ranges::none_of(shards, [&](const std::string& path) { return holds_file(entries, path); }) &&
         std::ranges::any_of(entries, [&](const ScannedEntry& entry) {
           return is_safetensors_name(entry.path) && fs::path(entry.path).parent_path() == folder;
         });
}

// The paths in an index are untrusted, so they are only looked up among the scanned files, and never opened.
void check_index(const ScannedEntry& index, std::span<const ScannedEntry> entries, Excuses& excuses) {
  std::optional<std::set<std::string>> shards;
  try {
    shards = read_weight_map(index);
  } catch (const Error& error) {
    // An index that is not named after weights may be a file of the user's.
    if (error.error_class() == ErrorClass::io || classify_file(index.path).is_shard_index) throw;
  }
  const bool is_of_safetensors = last_component(index.path).find(".safetensors") != std::string::npos;
  if (!shards && is_of_safetensors) fail(ErrorClass::bad_checkpoint, "it has no weight_map object");
  if (!shards || (!is_of_safetensors && is_for_another_copy(index, *shards, entries))) return;
  for (const std::string& path : *shards) {
    if (holds_file(entries, path) || excuses.excuse(path)) continue;
    fail(ErrorClass::bad_checkpoint, {{Advice::exclude_absent, quote(path)}},
         "it names the shard {}, which is absent", quote(path));
  }
}

// The files PREFIX + NUMBER + SUFFIX, where the suffix is like "-of-00003.safetensors".
struct ShardSet {
  std::string prefix;
  std::string suffix;
  unsigned count = 0;
  auto operator<=>(const ShardSet&) const = default;
};

struct ShardMembers {
  std::set<unsigned> numbers;
  std::size_t digits = std::string::npos;
  std::string example;
};

void add_to_shard_set(const std::string& path, std::map<ShardSet, ShardMembers>& sets) {
  // PyTorch puts shard-RANK- before the names of a set that several ranks save. Without the dash and the
  // padding of the number, it may be a name like "epoch-2-of-3" or "best1-of-4".
  static const std::regex form(R"((?:shard-\d+-(?=.+-\d+-of-))?(.*-)(\d{3,6})(-of-(\d{1,6})(?:\D.*)?))");
  const std::string name(last_component(path));
  std::smatch part;
  if (name.find("-of-") == std::string::npos || is_attribute_file(name) ||
      !std::regex_match(name, part, form))
    return;
  // A hub client keeps notes there on whichever shards it last fetched.
  if (path.starts_with(".cache/") || path.find("/.cache/") != std::string::npos) return;
  const std::string prefix = path.substr(0, path.size() - name.size()) + part.str(1);
  ShardMembers& members = sets[{prefix, part[3], static_cast<unsigned>(std::stoul(part[4]))}];
  members.numbers.insert(std::stoul(part[2]));
  members.digits = std::min(members.digits, part.str(2).size());
  members.example = path;
}

void check_shard_set(const ShardSet& set, const ShardMembers& members, std::span<const std::string> opaque,
                     Excuses& excuses) {
  // A few writers count from 0.
  const unsigned first = members.numbers.contains(0) ? 0 : 1;
  for (unsigned number = first; number < first + set.count; ++number) {
    if (members.numbers.contains(number)) continue;
    const std::string path = fmt::format("{}{:0{}}{}", set.prefix, number, members.digits, set.suffix);
    if (path_matches(opaque, path) || excuses.excuse(path)) continue;
    fail(ErrorClass::bad_checkpoint, {{Advice::exclude_absent, quote(path)}},
         "the shard {} is absent, so the checkpoint is not completely saved, or {} is a stray file that "
         "should be removed or excluded",
         quote(path), quote(members.example));
  }
}

void check_shards(std::span<const ScannedEntry> entries, std::span<const std::string> opaque,
                  Excuses& excuses) {
  std::map<ShardSet, ShardMembers> sets;
  std::vector<std::string> waived_prefixes;  // "model" for an opaque "model.safetensors.index.json"
  for (const ScannedEntry& entry : entries) {
    if (entry.status.is_regular) add_to_shard_set(entry.path, sets);
    if (!may_be_shard_index(entry)) continue;
    if (path_matches(opaque, entry.path)) {
      const std::string_view name = last_component(entry.path);
      waived_prefixes.push_back(entry.path.substr(0, entry.path.size() - name.size() + name.find('.', 1)));
      continue;
    }
    try {
      check_index(entry, entries, excuses);
    } catch (const Error& error) {
      if (error.error_class() == ErrorClass::io) throw;
      fail_because(error, {{Advice::opaque, quote(entry.path)}},
                   "cannot use the shard index {}: {}; if the checkpoint is still being saved, wait",
                   quote(entry.location.string()), error.what());
    }
  }
  for (const auto& [set, members] : sets) {
    const std::string& prefix = set.prefix;
    if (std::ranges::none_of(waived_prefixes,
                             [&](const auto& waived) { return prefix.starts_with(waived); })) {
      check_shard_set(set, members, opaque, excuses);
    }
  }
}

void refuse_if_cut(const ScannedEntry& entry, const Cut& cut) {
  if (!cut) return;
  fail(ErrorClass::bad_checkpoint, {{Advice::opaque, quote(entry.path)}},
       "{} is not whole: {}; if it is still being saved, wait", quote(entry.location.string()), *cut);
}

}  // namespace

std::vector<std::string> check_is_whole(std::span<const ScannedEntry> entries, const InputOptions& options,
                                        bool is_single_file,
                                        const std::function<const ContainerFile&(std::uint32_t)>& open) {
  Excuses excuses{options.exclude};
  if (!is_single_file) check_shards(entries, options.opaque, excuses);
  const auto is_checked = [&](const ScannedEntry& entry) {
    return entry.status.is_regular && !is_safetensors_name(entry.path) &&
           !path_matches(options.opaque, entry.path);
  };
  std::map<std::string, DcpItem> dcp_files;
  for (std::uint32_t i = 0; i < entries.size() && !is_single_file; ++i) {
    if (!is_dcp_metadata_name(entries[i].path) || !is_checked(entries[i])) continue;
    const DcpMetadata metadata = read_dcp_metadata(open(i));
    refuse_if_cut(entries[i], metadata.cut);
    for (const auto& [name, last] : metadata.last_items) {
      const std::string path = (fs::path(entries[i].path).parent_path() / name).lexically_normal();
      if (!holds_file(entries, path) && !excuses.excuse(path)) {
        fail(ErrorClass::bad_checkpoint, {{Advice::exclude_absent, quote(path)}},
             "{} names the file {}, which is absent; wait until it is saved, or fetch it from the node that "
             "saved it",
             quote(entries[i].location.string()), quote(path));
      }
      dcp_files[path] = std::max(dcp_files[path], last);
    }
  }
  for (std::uint32_t i = 0; i < entries.size(); ++i) {
    if (!is_checked(entries[i])) continue;
    const auto named = dcp_files.find(entries[i].path);
    refuse_if_cut(entries[i], named != dcp_files.end() ? dcp_data_cut(open(i), named->second)
                                                       : find_cut(open(i), last_component(entries[i].path)));
  }
  return std::move(excuses.files);
}

}  // namespace pulsepack
