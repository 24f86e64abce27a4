#include "checkpoint/whole_check.h"

#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/dcp_metadata.h"
#include "checkpoint/shard_check.h"

namespace pulsepack {
namespace {

void refuse_if_cut(const ScannedEntry& entry, const Cut& cut) {
  if (!cut) return;
  fail(ErrorClass::bad_checkpoint,
       "{} is not whole: {}; if it is still being saved, wait, or else name it with --opaque to store it as "
       "it "
       "is",
       quote(entry.location.string()), *cut);
}

}  // namespace

void check_files_are_whole(std::span<const ScannedEntry> entries, const InputOptions& options,
                           bool is_single_file, const std::function<ContainerFile(std::uint32_t)>& open) {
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
      if (!holds_file(entries, path) && !path_matches(options.exclude, path)) {
        fail(ErrorClass::bad_checkpoint,
             "{} names the file {}, which is absent; wait until it is saved, fetch it from the node that "
             "saved "
             "it, or name it with --exclude to go on without it",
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
}

}  // namespace pulsepack
