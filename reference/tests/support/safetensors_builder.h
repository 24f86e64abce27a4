// The bytes of safetensors files, built without the library so that tests can check its reader.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "base/bytes.h"

namespace pulsepack::test {

struct TestTensor {
  std::string name;
  std::string dtype;
  std::vector<std::uint64_t> shape;
  Bytes data;
};

// A file with exactly this JSON as its header, valid or not.
inline Bytes raw_safetensors(std::string_view json, ByteView data = {}) {
  Bytes file;
  append_le<std::uint64_t>(file, json.size());
  append(file, bytes_of(json));
  append(file, data);
  return file;
}

// Keeps the tensors in the order given. `metadata` is JSON, such as `{"format":"pt"}` or `null`.
inline Bytes safetensors_file(const std::vector<TestTensor>& tensors, std::string_view metadata = {},
                              std::size_t pad_header_to = 8) {
  std::string json = metadata.empty() ? "{" : fmt::format(R"({{"__metadata__":{})", metadata);
  Bytes data;
  for (const TestTensor& tensor : tensors) {
    std::string name;
    for (const char c : tensor.name) {
      const auto code = static_cast<std::uint8_t>(c);
      name += code < ' ' || c == '"' || c == '\\' ? fmt::format("\\u{:04x}", code) : std::string(1, c);
    }
    std::string shape;
    for (const std::uint64_t size : tensor.shape)
      shape += fmt::format("{}{}", shape.empty() ? "" : ",", size);
    json +=
        fmt::format(R"({}"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", json == "{" ? "" : ",",
                    name, tensor.dtype, shape, data.size(), data.size() + tensor.data.size());
    append(data, tensor.data);
  }
  json += '}';
  json.resize(divide_up(json.size(), pad_header_to) * pad_header_to, ' ');
  return raw_safetensors(json, data);
}

}  // namespace pulsepack::test
