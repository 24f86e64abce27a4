#include "codec/block_decoder.h"

#include "codec/overwrite.h"
#include "codec/residual_decoder.h"

namespace pulsepack {
namespace {

void expect_end(const ByteReader& from) {
  if (!from.rest().empty())
    fail(ErrorClass::malformed, "a payload has {} trailing bytes", from.rest().size());
}

}  // namespace

struct BlockDecoder::State {
  void take_dense(ByteReader& from, MutableByteView block) {
    const PlaneFormat format = take_plane_format(from);
    count_elements(block.size(), format.width);
    planes.take(from, format, block);
  }

  BlockChange read_overwrite(ByteView payload, std::size_t block_size) {
    ByteReader from(payload);
    const BlockChange change = overwrite.take(from, planes, block_size);
    expect_end(from);
    return change;
  }

  PlaneReader planes;
  OverwriteCoder overwrite;
  ResidualDecoder residual;
  Scratch<std::uint8_t> difference;
};

BlockDecoder::BlockDecoder() : state_(std::make_unique<State>()) {}
BlockDecoder::BlockDecoder(BlockDecoder&&) noexcept = default;
BlockDecoder::~BlockDecoder() = default;

BlockChange BlockDecoder::apply(BlockEncoding encoding, ByteView payload, ByteView base,
                                MutableByteView block) {
  if (encoding < BlockEncoding::dense || encoding > BlockEncoding::residual) {
    fail(ErrorClass::unsupported, "a block has the unknown encoding {}", static_cast<unsigned>(encoding));
  }
  if (encoding == BlockEncoding::residual) return state_->residual.apply(payload, base, block);

  if (encoding == BlockEncoding::overwrite) {
    const BlockChange change = state_->read_overwrite(payload, block.size());
    overwrite_copy(base, change, block);
    return change;
  }

  ByteReader from(payload);
  if (encoding == BlockEncoding::dense) {
    state_->take_dense(from, block);
  } else {
    const MutableByteView difference = state_->difference.take(block.size());
    state_->take_dense(from, difference);
    kernels().xor_bytes(base, difference, block.data());
  }
  expect_end(from);
  return {{}, block};
}

std::optional<BlockChange> BlockDecoder::read_change(BlockEncoding encoding, ByteView payload,
                                                     ByteView base) {
  if (encoding == BlockEncoding::residual) return state_->residual.read_change(payload, base);
  if (encoding == BlockEncoding::overwrite) return state_->read_overwrite(payload, base.size());
  return std::nullopt;
}

BlockChange BlockDecoder::read_overwrite(ByteView payload, std::size_t block_size) {
  return state_->read_overwrite(payload, block_size);
}

Residual BlockDecoder::read_residual(ByteView payload, std::size_t block_size) {
  return state_->residual.read(payload, block_size);
}

}  // namespace pulsepack
