#include "pipeline/delta_writer.h"

#include "format/frames.h"
#include "format/layout_pages.h"
#include "pipeline/encode_blocks.h"

namespace pulsepack {

DeltaSummary write_delta(Checkpoint& base, Checkpoint& target, bool single_file, const DiffOptions& options,
                         Workers& workers, const ByteSink& sink) {
  const Layout& layout = target.layout();
  DeltaSummary summary{.size = layout.total_size()};
  FrameWriter frames(
      [&](ByteView bytes) {
        summary.delta_size += bytes.size();
        sink(bytes);
      },
      options.key);
  const auto write_all = [&](FrameType type, const std::vector<Bytes>& payloads) {
    for (const Bytes& payload : payloads) frames.write(type, payload);
  };

  const bool same_tensors = base.layout().tensors() == layout.tensors();
  const Spans spans = match_blocks(base.layout(), all_items(base.layout()), layout);
  frames.write(FrameType::begin, encode_begin({single_file, same_tensors, base.layout().block_count(),
                                               base.layout().has_segments() || layout.has_segments()}));
  write_all(FrameType::base_files, encode_file_pages(base.layout().files()));
  write_all(FrameType::files, encode_file_pages(layout.files()));
  if (!same_tensors) write_all(FrameType::tensors, encode_tensor_pages(layout.tensors()));
  write_all(FrameType::spans, encode_span_frames(spans));

  DeltaChunk chunk;
  const auto flush_chunk = [&] {
    if (!chunk.blocks.empty()) frames.write(FrameType::chunk, encode_chunk(chunk));
    chunk.blocks.clear();
    chunk.payloads.clear();
  };
  MappedSource mapped_base(base, spans);
  const EncodeResult result =
      encode_blocks({{layout, all_items(layout)},
                     target,
                     spans,
                     &mapped_base,
                     DigestScheme::sha256,
                     /*takes_plain_hashes=*/true},
                    options.encoding, workers, [&](const CodedBlock& coded, ByteView payload) {
                      chunk.blocks.push_back(coded);
                      append(chunk.payloads, payload);
                      if (chunk.payloads.size() + chunk.blocks.size() * sizeof(coded) >= kMiB) flush_chunk();
                    });
  flush_chunk();
  base.check_unchanged();
  target.check_unchanged();
  const Digests digests = digests_of_pass(DigestScheme::sha256, layout, result.digests);
  summary.digests = {digests.weights, digests.checkpoint};
  frames.write(FrameType::end, encode_end({digests, result.kept_checksum}));
  return summary;
}

}  // namespace pulsepack
