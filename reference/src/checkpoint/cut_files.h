// What a file's own format says about whether it was cut off. Only headers and directories are read.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/containers.h"

namespace pulsepack {

// The evidence that a file is cut off, for a message. Empty if it is whole, or if its format cannot tell.
using Cut = std::optional<std::string>;

// Tells the format by its magic number. `path` matters only for a file that has none.
Cut find_cut(const ContainerFile& file, std::string_view path);

// Each of these is for a file that starts with that format's magic number.
Cut zip_cut(const ContainerFile& file);
Cut gguf_cut(const ContainerFile& file);

// PyTorch's distributed checkpoints (DCP) list their files in `.metadata`, or in `__3.metadata` if each rank
// writes its own.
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

// For a file of `size` bytes, of which `source` says that it has `needed`.
Cut cut_before(std::uint64_t size, std::uint64_t needed, std::string_view source);

// Sums of untrusted sizes stop here, which is past the end of any file.
inline constexpr std::uint64_t kSizeCap = std::uint64_t{1} << 62;

inline std::uint64_t capped_sum(std::uint64_t a, std::uint64_t b) {
  return std::min(std::min(a, kSizeCap) + std::min(b, kSizeCap), kSizeCap);
}

inline std::uint64_t capped_product(std::uint64_t a, std::uint64_t b) {
  return b != 0 && a > kSizeCap / b ? kSizeCap : a * b;
}

}  // namespace pulsepack
