// What the .metadata of PyTorch's distributed checkpoints (DCP) says about the files beside it.
#include "checkpoint/cut_files.h"
#include "checkpoint/file_names.h"
#include "checkpoint/pickle_scan.h"
#include "checkpoint/safetensors.h"
#include "pulsepack/error.h"

namespace pulsepack {
namespace {

bool starts_as_safetensors(const ContainerFile& file) {
  Bytes start(std::min<std::uint64_t>(file.size, kSafetensorsLengthSize + 2));
  file.read(0, start);
  return start.size() > kSafetensorsLengthSize &&
         text_of(start).substr(4) == std::string_view("\0\0\0\0{\"", 6);
}

Cut embedded_safetensors_cut(const ContainerFile& file) {
  Bytes header(std::min<std::uint64_t>(file.size, kSafetensorsLengthSize));
  file.read(0, header);
  const auto cut_if_thrown = [](const auto& parse) -> Cut {
    try {
      parse();
      return std::nullopt;
    } catch (const Error& error) {
      return error.what();
    }
  };
  if (Cut cut = cut_if_thrown([&] { header.resize(safetensors_header_size(header, file.size)); })) return cut;
  file.read(0, header);
  return cut_if_thrown([&] { parse_safetensors_header(header, file.size); });
}

}  // namespace

bool is_dcp_metadata_name(std::string_view path) {
  const std::string_view name = last_component(path);
  return name == ".metadata" || (name.starts_with("__") && name.ends_with(".metadata"));
}

DcpMetadata read_dcp_metadata(const ContainerFile& file) {
  FieldReader reader(file, kLargestPickle);
  DcpMetadata found;
  // Each item is a dict of "relative_path", "offset" and "length", in that order.
  std::string key;
  std::string path;
  std::uint64_t offset = 0;
  scan_pickle(reader, [&](const PickleValue& value) {
    const auto* text = std::get_if<std::string>(&value);
    const auto* number = std::get_if<std::uint64_t>(&value);
    if (text != nullptr && key == "relative_path") path = *text;
    if (number != nullptr && key == "offset") offset = *number;
    if (number != nullptr && key == "length" && !path.empty()) {
      DcpItem& last = found.last_items[std::exchange(path, {})];
      last = std::max(last, {offset, *number});
      reader.require(found.last_items.size() <= kMostContainerEntries);
    }
    key = text != nullptr ? *text : "";
  });
  if (reader.ran_out()) found.cut = "it ends before its pickle does";
  return found;
}

Cut dcp_data_cut(const ContainerFile& file, const DcpItem& last) {
  if (Cut cut = cut_before(file.size, capped_sum(last.offset, last.size), "DCP's metadata")) return cut;
  const auto read = [&](std::uint64_t offset, MutableByteView out) { file.read(last.offset + offset, out); };
  // With SerializationFormat.SAFETENSORS, all tensors have the offset of one safetensors file that holds
  // them.
  const ContainerFile rest{file.size - last.offset, read};
  if (starts_as_safetensors(rest)) return embedded_safetensors_cut(rest);
  // The metadata may be left from an earlier save, so the item has to show that it is whole too.
  return find_cut({last.size, read}, {});
}

}  // namespace pulsepack
