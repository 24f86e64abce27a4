#include "transfer/encode_blocks.h"

#include "codec/block_encoder.h"
#include "kernels/checksum.h"

namespace pulsepack {

EncodeResult encode_blocks(const EncodeInput& input, const EncodingOptions& options, Workers& workers,
                           const CodedBlockSink& sink) {
  struct Worker {
    std::optional<BlockEncoder> encoder;
    Bytes base;
  };
  struct Slot {
    std::optional<std::uint64_t> base_block;
    std::uint64_t base_checksum = 0;
    std::optional<BlockEncoding> encoding;
    Bytes payload;
  };
  std::vector<Worker> worker_states(workers.pool().size());
  std::vector<Slot> slots(workers.pool().window());
  EncodeResult result;
  std::vector<std::uint64_t> kept;

  const auto read_base = [&](const VisitedBlock& visited) {
    Slot& slot = slots[visited.slot];
    slot.base_block = base_block_of(input.spans, visited.block);
    if (!slot.base_block) return ByteView();
    return input.base->read(visited.block,
                            Workers::grown(worker_states[visited.worker].base, visited.place.size));
  };
  const auto encode = [&](const VisitedBlock& visited, ByteView base) {
    Worker& worker = worker_states[visited.worker];
    Slot& slot = slots[visited.slot];
    if (!worker.encoder) worker.encoder.emplace(options);
    ChecksumPair checksums;
    slot.encoding = worker.encoder->encode(
        base, visited.bytes, input.layout.items()[visited.place.item].format, slot.payload, &checksums);
    slot.base_checksum = checksums.base;
    if (slot.base_block) input.base->note_changes(visited.block, worker.encoder->changes());
    return checksums.block;
  };
  const auto emit = [&](const VisitedBlock& visited) {
    const Slot& slot = slots[visited.slot];
    if (slot.base_block) result.base_checksums.emplace_back(*slot.base_block, slot.base_checksum);
    if (!slot.encoding) {
      kept.push_back(visited.checksum);
      return;
    }
    sink({.block = visited.block,
          .base_checksum = needs_base(*slot.encoding) ? slot.base_checksum : 0,
          .result_checksum = visited.checksum,
          .payload_size = static_cast<std::uint32_t>(slot.payload.size()),
          .encoding = *slot.encoding},
         slot.payload);
  };
  result.items = visit_blocks(input.layout, input.items, input.target, workers,
                              {.activity = "encoding", .in_order = emit, .paired = {read_base, encode}});
  result.kept_checksum = checksum_of_list(kept);
  return result;
}

std::optional<std::size_t> first_wrong_base_item(const StepContents& base, const EncodeResult& encoded,
                                                 Checkpoint* local, Workers& workers) {
  const Layout& layout = *base.layout;
  std::vector<std::optional<std::uint64_t>> seen(layout.block_count());
  for (const auto& [block, block_checksum] : encoded.base_checksums) {
    if (seen[block].value_or(block_checksum) != block_checksum) return layout.place_of(block).item;
    seen[block] = block_checksum;
  }
  for (std::size_t i = 0; i < layout.items().size(); ++i) {
    const Item& item = layout.items()[i];
    std::vector<std::uint64_t> checksums;
    for (std::uint64_t block = item.first_block; block < item.first_block + item.block_count; ++block) {
      if (!seen[block] && local != nullptr)
        seen[block] = checksum(local->read(block, workers.scratch(0, layout.place_of(block).size)));
      if (seen[block]) checksums.push_back(*seen[block]);
    }
    if (checksums.size() == item.block_count && checksum_of_list(checksums) != base.items[i].checksum)
      return i;
  }
  return std::nullopt;
}

}  // namespace pulsepack
