// The parsers of torch.save, DCP and GGUF files, and of all that shows whether a file is whole.
#include "checkpoint/containers.h"

#include <algorithm>

#include "checkpoint/cut_files.h"
#include "checkpoint/private_keys.h"
#include "format/spans.h"
#include "harness.h"

namespace pulsepack::fuzz {
namespace {

void fuzz_containers(ByteView bytes) {
  const ContainerFile file{bytes.size(), [&](std::uint64_t offset, MutableByteView out) {
                             require(offset <= bytes.size() && out.size() <= bytes.size() - offset,
                                     "only bytes of the file are read");
                             std::ranges::copy(bytes.subspan(offset, out.size()), out.begin());
                           }};
  // find_segments() passes small files over.
  torch_zip_entries(file);
  gguf_tensors(file);
  require_success([&] {
    require(!find_cut(file, "file") || find_segments(file).empty(), "a file that is cut off has no segments");
    find_cut(file, "file.pt");
    const DcpMetadata metadata = read_dcp_metadata(file);
    if (!metadata.last_items.empty()) dcp_data_cut(file, metadata.last_items.begin()->second);
    dcp_data_cut(file, {0, bytes.size()});
    const Layout layout({{"file", FileKind::opaque, bytes.size(), find_segments(file)}}, {});
    std::uint64_t end = 0;
    for (std::uint64_t block = 0; block < layout.block_count(); ++block) {
      require(layout.place_of(block).file_offset == end, "blocks follow each other");
      end += layout.place_of(block).size;
    }
    require(end == bytes.size(), "blocks cover the file");
    require(match_blocks(layout, all_items(layout), layout) == identity_spans(layout, all_items(layout)),
            "a file builds on itself");
  });
  refuse_private_key("file", bytes);
}

const Target kContainers("containers", fuzz_containers);

}  // namespace
}  // namespace pulsepack::fuzz
