// The input is the size of a file's data as a u64, and then its JSON. The length before the JSON is redone.
#include "checkpoint/safetensors.h"

#include "harness.h"

namespace pulsepack::fuzz {
namespace {

void fuzz_safetensors(ByteView input) {
  refusal_of([&] { parse_safetensors_header(input, input.size()); });
  ByteReader reader(input);
  const std::uint64_t data_size = reader.take_le<std::uint64_t>() % (std::uint64_t{1} << 62);
  Bytes header;
  append_le<std::uint64_t>(header, reader.rest().size());
  append(header, reader.rest());
  const std::vector<TensorEntry> tensors = parse_safetensors_header(header, header.size() + data_size);

  std::uint64_t end = 0;
  for (const TensorEntry& tensor : tensors) {
    require(tensor.offset == end && tensor.size <= data_size - end, "tensors follow each other");
    end += tensor.size;
  }
  require(end == data_size, "tensors cover the data");
  const FileEntry file{"model.safetensors", FileKind::safetensors, header.size()};
  const Layout layout = Layout::from_unsorted({file}, tensors);
  require_success([&] {
    const Bytes written = safetensors_header(tensors);
    const auto again = parse_safetensors_header(written, written.size() + data_size);
    require(Layout::from_unsorted({file}, again) == layout, "a header survives being rewritten");
  });
}

const Target kSafetensors("safetensors", fuzz_safetensors);

}  // namespace
}  // namespace pulsepack::fuzz
