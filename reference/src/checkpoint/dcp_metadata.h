// What the .metadata of PyTorch's distributed checkpoints (DCP) says about the files beside it.
#pragma once

#include <map>

#include "checkpoint/cut_files.h"

namespace pulsepack {

// `.metadata`, or `__3.metadata` if each rank writes its own.
bool is_dcp_metadata_name(std::string_view path);

// The item that comes last in a data file.
struct DcpItem {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  auto operator<=>(const DcpItem&) const = default;
};

struct DcpMetadata {
  Cut cut;                                    // of the metadata itself
  std::map<std::string, DcpItem> last_items;  // by path from the metadata's folder
};

// A file that is no pickle names nothing.
DcpMetadata read_dcp_metadata(const ContainerFile& file);

Cut dcp_data_cut(const ContainerFile& file, const DcpItem& last);

}  // namespace pulsepack
