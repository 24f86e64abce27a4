// The input is an encoding, a u32 length less one, a u16 size, that many bytes to repeat as the base, and a
// payload. Every set of kernels decodes it.
#include <algorithm>

#include "codec/block_decoder.h"
#include "harness.h"

namespace pulsepack::fuzz {
namespace {

void fuzz_blocks(ByteView input) {
  ByteReader reader(input);
  const auto encoding = reader.take_le<BlockEncoding>();
  Bytes base(reader.take_le<std::uint32_t>() % kBlockSize + 1);
  const ByteView pattern = reader.take(reader.take_le<std::uint16_t>());
  for (std::size_t at = 0; !pattern.empty() && at < base.size();) {
    const ByteView piece = (at == 0 ? pattern : ByteView(base).first(at));
    const std::size_t size = std::min(piece.size(), base.size() - at);
    std::memcpy(&base[at], piece.data(), size);
    at += size;
  }
  // A new decoder has no spare scratch space in which an overrun could hide.
  same_on_all_kernels([&] {
    Bytes block = base;
    refusal_of([&] { BlockDecoder().read_change(encoding, reader.rest(), base); });
    BlockDecoder().apply(encoding, reader.rest(), block);
    BlockDecoder decoder;
    if (const auto change = decoder.read_change(encoding, reader.rest(), base)) {
      Bytes changed = base;
      change->apply_to(changed);
      require(changed == block, "a change alone gives what applying its payload does");
    }
    return block;
  });
}

const Target kBlocks("blocks", fuzz_blocks);

}  // namespace
}  // namespace pulsepack::fuzz
