#include "pipeline/encode_blocks.h"

#include "codec/block_encoder.h"
#include "codec/changes.h"
#include "device/batch.h"

namespace pulsepack {

EncodeResult encode_blocks(const EncodeInput& input, const EncodingOptions& options, Workers& workers,
                           const CodedBlockSink& sink) {
  struct Slot {
    std::optional<std::uint64_t> base_checksum;
    std::optional<BlockEncoding> encoding;  // empty if the block equals its base
    Bytes payload;
    ElementCounts elements;
  };
  std::vector<std::optional<BlockEncoder>> encoders(workers.pool().size());
  std::vector<Slot> slots(workers.pool().window());
  EncodeResult result;
  std::vector<std::uint64_t> kept;

  const auto encode = [&](const Block& block) {
    const WorkTimer timer(workers.runtime(), Phase::encode);
    std::optional<BlockEncoder>& encoder = encoders[block.worker];
    Slot& slot = slots[block.slot];
    if (!encoder) encoder.emplace(options);
    const Layout& layout = input.blocks.layout();
    const ElementFormat format = layout.items()[block.place.item].format;
    const bool is_tensor = block.place.item < layout.tensors().size();
    encoder->set_hurry(
        options.is_training_state && is_tensor &&
        (format.width > 2 || layout.files()[block.place.file].path.find('/') != std::string::npos));
    ChecksumPair checksums;
    const Changes* listed = block.listed_changes();
    if (listed != nullptr) {
      checksums = block.on_device->checksums;
      const PrefixReader read = [&](MutableByteView scratch) { return block.on_device->read(scratch); };
      slot.encoding = encoder->encode(*listed, read, slot.payload);
    } else {
      slot.encoding = encoder->encode(block.base, block.bytes, format, slot.payload, &checksums, block.copy);
    }
    block.known_sums = checksums.block;
    slot.base_checksum =
        listed != nullptr || !block.base.empty() ? std::optional(checksums.base) : std::nullopt;
    if (slot.base_checksum) input.base->note_changes(block.number, encoder->changes(), block.on_device);
    slot.elements = {};
    if (slot.base_checksum && is_tensor)
      slot.elements = {block.place.size / encoder->changes().format.width,
                       encoder->changes().positions.size()};
  };
  const auto emit = [&](const Block& block) {
    const Slot& slot = slots[block.slot];
    if (slot.base_checksum) result.base_checksums.set(block.number, {.checksum = *slot.base_checksum});
    result.elements.add(slot.elements);
    if (!slot.encoding) return kept.push_back(block.checksum());
    sink({.block = block.number,
          .base_checksum = needs_base(*slot.encoding) ? slot.base_checksum.value() : 0,
          .result_checksum = block.checksum(),
          .payload_size = static_cast<std::uint32_t>(slot.payload.size()),
          .encoding = *slot.encoding},
         slot.payload);
  };
  result.digests =
      run_pass(input.blocks, input.target, workers,
               {.activity = "encoding",
                .process = encode,
                .finish = emit,
                .takes_changes = options.encoding != Encoding::dense,
                .base = input.base,
                .base_spans = &input.spans,
                .skips_plain_hashes = !input.takes_plain_hashes,
                .scheme = input.scheme,
                .settles_blocks = true,
                .listing = options.encoding == Encoding::fast ? Listing::to_encode : Listing::ranked});
  result.kept_checksum = checksum_of_list(kept);
  return result;
}

}  // namespace pulsepack
