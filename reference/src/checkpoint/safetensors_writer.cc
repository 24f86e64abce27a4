#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "checkpoint/json_scan.h"
#include "checkpoint/safetensors.h"

namespace pulsepack {
namespace {

void add_to_list(std::string& list, std::string_view item) {
  if (!list.empty()) list += ',';
  list += item;
}

std::string metadata_member(const std::map<std::string, std::string>& metadata) {
  std::string members;
  for (const auto& [key, value] : metadata) add_to_list(members, json_string(key) + ':' + json_string(value));
  return fmt::format(R"("{}":{{{}}})", kSafetensorsMetadataKey, members);
}

std::string tensor_member(const TensorEntry& tensor) {
  if (tensor.name == kSafetensorsMetadataKey) {
    fail(ErrorClass::usage, "safetensors reserves the name {}; rename that tensor", tensor.name);
  }
  std::string shape;
  for (const std::uint64_t dimension : tensor.shape) add_to_list(shape, std::to_string(dimension));
  return fmt::format(R"({}:{{"dtype":{},"shape":[{}],"data_offsets":[{},{}]}})", json_string(tensor.name),
                     json_string(tensor.dtype), shape, tensor.offset, tensor.offset + tensor.size);
}

unsigned dtype_bits(const TensorEntry& tensor) {
  const Dtype* dtype = find_dtype(tensor.dtype);
  return dtype != nullptr ? dtype->bits : 0;
}

}  // namespace

void place_tensors(std::vector<TensorEntry>& tensors) {
  std::ranges::sort(tensors, [](const TensorEntry& a, const TensorEntry& b) {
    return a.dtype != b.dtype && dtype_bits(a) != dtype_bits(b) ? dtype_bits(a) > dtype_bits(b)
                                                                : a.name < b.name;
  });
  std::uint64_t end = 0;
  for (TensorEntry& tensor : tensors) {
    tensor.offset = end;
    end += tensor.size;
  }
}

Bytes safetensors_header(std::span<const TensorEntry> tensors,
                         const std::map<std::string, std::string>& metadata) {
  std::string members = metadata.empty() ? "" : metadata_member(metadata);
  for (const TensorEntry& tensor : tensors) add_to_list(members, tensor_member(tensor));
  std::string json = '{' + members + '}';
  json.resize(divide_up(json.size(), 8) * 8, ' ');
  Bytes header;
  append_le<std::uint64_t>(header, json.size());
  append(header, bytes_of(json));
  return header;
}

}  // namespace pulsepack
