#include "in_memory.h"

#include <algorithm>

#include "base/fail.h"
#include "checkpoint/safetensors.h"
#include "harness.h"

namespace pulsepack::fuzz {

MemoryCheckpoint::MemoryCheckpoint(std::vector<FileEntry> files, std::vector<Bytes> contents)
    : contents_(std::move(contents)) {
  std::vector<TensorEntry> tensors;
  for (std::uint32_t file = 0; file < files.size(); ++file) {
    const Bytes& bytes = contents_[file];
    files[file].own_size = bytes.size();
    if (files[file].kind != FileKind::safetensors) continue;
    files[file].own_size = safetensors_header_size(bytes, bytes.size());
    for (TensorEntry& tensor : parse_safetensors_header(bytes, bytes.size())) {
      tensor.file = file;
      tensors.push_back(std::move(tensor));
    }
  }
  layout_ = Layout::from_unsorted(std::move(files), std::move(tensors));
}

ByteView MemoryCheckpoint::read(std::uint64_t block, MutableByteView scratch) {
  const BlockPlace place = layout_.place_of(block);
  require(place.size == scratch.size(), "scratch space is as long as its block");
  return ByteView(contents_[place.file]).subspan(place.file_offset, place.size);
}

ByteSource source_of(ByteView bytes) {
  return [rest = bytes](MutableByteView buffer) mutable {
    const std::size_t count = std::min(buffer.size(), rest.size());
    std::ranges::copy(rest.first(count), buffer.begin());
    rest = rest.subspan(count);
    return count;
  };
}

Bytes patched_blocks(DeltaReader& reader, Checkpoint& base) {
  reader.bind(base);
  Bytes blocks;
  const auto keep = [&](const Block& visited) {
    append(blocks, visited.bytes);
    if (blocks.size() > kLargestOutput) fail(ErrorClass::cancelled, "the target is too large to fuzz");
  };
  Workers workers(single_thread());
  reader.apply({"patching", Verification::digest, keep}, workers);
  return blocks;
}

}  // namespace pulsepack::fuzz
