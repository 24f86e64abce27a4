#include "checkpoint/shard_check.h"

#include <algorithm>
#include <climits>
#include <map>
#include <regex>
#include <set>
#include <tuple>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/json_scan.h"

namespace pulsepack {
namespace {

constexpr std::string_view kSafetensorsExtension = ".safetensors";
constexpr std::uint64_t kLargestShardIndex = 256 * kMiB;

// macOS puts `._NAME` beside a file, to hold its attributes.
bool is_attribute_file(std::string_view path) { return last_component(path).starts_with("._"); }

// NAME.safetensors.index.json, which may have a variant such as `.fp16` on either side of `.index`.
bool is_shard_index(const ScannedEntry& entry) {
  const std::string_view name = last_component(entry.path);
  return entry.status.is_regular && name.ends_with(".json") && !is_attribute_file(name) &&
         name.find(".index.", name.find(kSafetensorsExtension)) != std::string::npos;
}

bool holds_file(std::span<const ScannedEntry> entries, const std::string& path) {
  const auto found = std::ranges::lower_bound(entries, path, {}, &ScannedEntry::path);
  return found != entries.end() && found->path == path && found->status.is_regular;
}

// Each of the index's values is only ever looked up among the scanned files, and never opened.
void check_weight_map(const ScannedEntry& index, std::span<const ScannedEntry> entries,
                      std::span<const std::string> exclude) {
  using Kind = JsonEvent::Kind;
  if (index.status.size > kLargestShardIndex)
    fail(ErrorClass::limit, "it is larger than the limit of 256 MiB");
  const fs::path folder = fs::path(index.path).parent_path();
  bool has_map = false;
  bool in_map = false;
  std::optional<std::string> last_shard;
  scan_json(read_file(index.location, kLargestShardIndex), [&](const JsonEvent& event) {
    if (event.depth == 1) {
      in_map = event.key == "weight_map" && event.kind == Kind::object;
      has_map = has_map || in_map;
    }
    if (!in_map || event.depth != 2) return;
    if (event.kind != Kind::string || event.text.size() > PATH_MAX) {
      fail(ErrorClass::bad_checkpoint, "it gives no file name for tensor {}", quote(event.key));
    }
    if (last_shard == event.text) return;
    last_shard = event.text;
    const std::string path = (folder / event.text).lexically_normal();
    if (!holds_file(entries, path) && !path_matches(exclude, path)) {
      fail(ErrorClass::bad_checkpoint, "it names the shard {}, which is absent and not covered by --exclude",
           quote(path));
    }
  });
  if (!has_map) fail(ErrorClass::bad_checkpoint, "it has no weight_map object");
}

// The files PREFIX + NUMBER + SUFFIX, where the suffix is like "-of-00003.safetensors".
struct ShardSet {
  std::string prefix;
  std::string suffix;
  unsigned count = 0;
  bool operator<(const ShardSet& other) const {
    return std::tie(prefix, suffix) < std::tie(other.prefix, other.suffix);
  }
};

struct ShardMembers {
  std::set<unsigned> numbers;
  std::size_t digits = std::string::npos;
  std::string example;
};

void add_to_shard_set(const std::string& path, std::map<ShardSet, ShardMembers>& sets) {
  // PyTorch puts shard-RANK- before the names of a set that several ranks save. Without the dash and the
  // padding of the number, it may be a name like "epoch-2-of-3" or "best1-of-4".
  static const std::regex form(R"((?:shard-\d+-(?=.+-\d+-of-))?(.*-)(\d{3,6})(-of-(\d{1,6})\D.*))");
  const std::string name(last_component(path));
  std::smatch part;
  if (!std::regex_match(name, part, form)) return;
  const std::string prefix = path.substr(0, path.size() - name.size()) + part.str(1);
  ShardMembers& members = sets[{prefix, part[3], static_cast<unsigned>(std::stoul(part[4]))}];
  members.numbers.insert(std::stoul(part[2]));
  members.digits = std::min(members.digits, part.str(2).size());
  members.example = path;
}

void check_shard_set(const ShardSet& set, const ShardMembers& members, const InputOptions& options) {
  // A few writers count from 0.
  const unsigned first = members.numbers.contains(0) ? 0 : 1;
  for (unsigned number = first; number < first + set.count; ++number) {
    if (members.numbers.contains(number)) continue;
    const std::string path = fmt::format("{}{:0{}}{}", set.prefix, number, members.digits, set.suffix);
    if (path_matches(options.exclude, path) || path_matches(options.opaque, path)) continue;
    fail(ErrorClass::bad_checkpoint,
         "the shard {} is absent; wait until the checkpoint is completely saved, or name that shard with "
         "--exclude to go on without it; if {} is a stray file, remove or --exclude that",
         quote(path), quote(members.example));
  }
}

}  // namespace

bool is_safetensors_name(std::string_view path) {
  return path.ends_with(kSafetensorsExtension) && !is_attribute_file(path);
}

void check_shards(std::span<const ScannedEntry> entries, const InputOptions& options) {
  std::map<ShardSet, ShardMembers> sets;
  std::vector<std::string> waived_prefixes;  // "model" for an opaque "model.safetensors.index.json"
  for (const ScannedEntry& entry : entries) {
    if (entry.status.is_regular && is_safetensors_name(entry.path)) add_to_shard_set(entry.path, sets);
    if (!is_shard_index(entry)) continue;
    if (path_matches(options.opaque, entry.path)) {
      waived_prefixes.push_back(entry.path.substr(0, entry.path.rfind(kSafetensorsExtension)));
      continue;
    }
    try {
      check_weight_map(entry, entries, options.exclude);
    } catch (const Error& error) {
      if (error.error_class() == ErrorClass::io) throw;
      fail(error.error_class(),
           "cannot use the shard index {}: {}; wait until the checkpoint is completely saved, or name the "
           "index with --opaque to store it unchecked",
           quote(entry.location.string()), error.what());
    }
  }
  for (const auto& [set, members] : sets) {
    const std::string& prefix = set.prefix;
    if (std::ranges::none_of(waived_prefixes,
                             [&](const auto& waived) { return prefix.starts_with(waived); })) {
      check_shard_set(set, members, options);
    }
  }
}

}  // namespace pulsepack
