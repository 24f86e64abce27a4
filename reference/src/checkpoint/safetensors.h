// Reading and writing the headers of safetensors files. A header is the 8-byte length and the JSON after it.
#pragma once

#include <map>

#include "base/file.h"
#include "format/layout.h"

namespace pulsepack {

inline constexpr std::size_t kSafetensorsLengthSize = 8;
constexpr std::string_view kSafetensorsMetadataKey = "__metadata__";

// These two throw `bad_checkpoint` or `limit`, with a message that leaves naming the file to the caller.
// `start` is the start of the file: its first 8 bytes or more for the size, and its header or more to parse.
std::uint64_t safetensors_header_size(ByteView start, std::uint64_t file_size);
// The tensors come in the order of their data, which they tile exactly, and have `file` 0.
std::vector<TensorEntry> parse_safetensors_header(ByteView start, std::uint64_t file_size);
// The same for a file, which the message names.
std::vector<TensorEntry> read_safetensors_header(const fs::path& path);

// Sorts tensors by widest dtype and then name, which keeps each one aligned, and sets their offsets.
void place_tensors(std::vector<TensorEntry>& tensors);

// The header for tensors that have their offsets: compact JSON, with the metadata first and the tensors in
// the order given, padded with spaces to a multiple of 8 bytes. Throws `usage` for a reserved or non-UTF-8
// name.
Bytes safetensors_header(std::span<const TensorEntry> tensors,
                         const std::map<std::string, std::string>& metadata = {});

}  // namespace pulsepack
