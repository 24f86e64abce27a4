#include "codec/block_encoder.h"

#include <stdexcept>

#include "codec/byte_sample.h"
#include "codec/overwrite.h"
#include "codec/residual_encoder.h"

namespace pulsepack {
namespace {

constexpr std::size_t kGuessSamples = 256;

ElementFormat usable_format(ByteView block, ElementFormat format) {
  if (block.size() % format.width != 0) return {};
  const FormatSample sample = plan_format_sample(block.size(), format);
  return sample.size != 0 ? guess_format(block, sample.stride, block.size()) : format;
}

}  // namespace

FormatSample plan_format_sample(std::size_t block_size, ElementFormat format) {
  if (format.width != 1 || format.exponent_bits != 0 || block_size <= 4 * kGuessSamples ||
      block_size % 2 != 0)
    return {};
  const std::size_t stride = block_size / 4 / kGuessSamples * 4;
  return {
      static_cast<std::uint32_t>(stride),
      static_cast<std::uint32_t>(block_size / stride * 4 + std::min<std::size_t>(block_size % stride, 4))};
}

ElementFormat guess_format(ByteView bytes, std::size_t stride, std::size_t block_size) {
  // How many values the byte at each phase of four takes. A float's sign and exponent take few.
  std::array<std::size_t, 4> alphabets{};
  unsigned narrow_phases = 0;
  for (unsigned phase = 0; phase < 4; ++phase) {
    alphabets[phase] = apparent_alphabet(bytes.subspan(phase), stride);
    narrow_phases |= (alphabets[phase] < 45 ? 1U : 0U) << phase;
  }

  // The high byte of an F16 has two bits of the mantissa, and so takes more values than that of a BF16.
  const auto [fewest, most] = std::minmax(alphabets[1], alphabets[3]);
  if (fewest >= 20 && most < 100 && std::max(alphabets[0], alphabets[2]) > 120)
    return find_dtype("F16")->format;
  if (narrow_phases == 0b1010) return find_dtype("BF16")->format;
  if (narrow_phases == 0b0101) return find_dtype("U16")->format;
  if (narrow_phases == 0 || narrow_phases == 0b1111 || block_size % 4 != 0) return {};
  // The second pattern is BF16 values saved as F32. Any other gains from planes, whatever it is.
  return find_dtype(narrow_phases == 0b1000 || narrow_phases == 0b1011 ? "F32" : "U32")->format;
}

// dense_fits() reads a little more than twice the size of the delta.
std::size_t likely_prefix_size(std::size_t block_size, ElementFormat format, std::size_t changes) {
  return std::min(block_size, changes * (2 + format.width) + 512);
}

struct BlockEncoder::State {
  explicit State(const EncodingOptions& options)
      : wanted(options.encoding == Encoding::fast ? Encoding::automatic : options.encoding),
        planes(options),
        residual(options.encoding != Encoding::fast) {}

  void put_dense(ByteView block, ElementFormat format, Bytes& to, std::size_t give_up_past = SIZE_MAX) {
    to.clear();
    planes.put(block, plane_format_of(format), texture_of(format), to, give_up_past);
  }

  BlockEncoding put_as(BlockEncoding encoding, const Changes& changes, Bytes& to) {
    to.clear();
    if (encoding == BlockEncoding::residual) {
      residual.put(changes, to);
    } else if (encoding == BlockEncoding::overwrite) {
      overwrite.put(changes, planes, to);
    } else {
      put_xor(changes.base, changes.block, changes.format, Texture::patterned, to);
    }
    return encoding;
  }

  void put_xor(ByteView base, ByteView block, ElementFormat format, Texture texture, Bytes& to) {
    const MutableByteView bytes = difference.take(block.size());
    kernels().xor_bytes(base, block, bytes.data());
    to.clear();
    planes.put(bytes, plane_format_of(format), texture, to);
  }

  // A sample from the middle chooses, so that the block is coded only once. The XOR has to save an eighth,
  // since a reader then needs the earlier steps too.
  BlockEncoding put_in_a_hurry(const Changes& changes, Bytes& to) {
    const std::size_t start = changes.block.size() / 16 * 8;
    const ByteView sample = changes.block.subspan(start, std::min(changes.block.size() - start, 16 * kKiB));
    const Texture texture = texture_of(changes.format);
    put_xor(changes.base.subspan(start, sample.size()), sample, changes.format, texture, to);
    put_dense(sample, changes.format, alternative);
    if (to.size() > alternative.size() - alternative.size() / 8) {
      put_dense(changes.block, changes.format, to);
      return BlockEncoding::dense;
    }
    put_xor(changes.base, changes.block, changes.format, texture, to);
    return BlockEncoding::dense_xor;
  }

  BlockEncoding put_delta(const Changes& changes, Bytes& to) {
    if (wanted == Encoding::dense) return put_as(BlockEncoding::dense_xor, changes, to);
    if (wanted == Encoding::overwrite) return put_as(BlockEncoding::overwrite, changes, to);
    put_as(BlockEncoding::residual, changes, to);
    const bool is_float = changes.format.exponent_bits > 0;
    if (wanted == Encoding::residual || (is_float && !many_changed(changes))) return BlockEncoding::residual;
    // Data other than floats often changes in runs or patterns, which only a compressor finds. So does
    // optimizer state, in which nearly every float changes.
    const BlockEncoding other = put_as(
        many_changed(changes) ? BlockEncoding::dense_xor : BlockEncoding::overwrite, changes, alternative);
    if (alternative.size() >= to.size()) return BlockEncoding::residual;
    to = alternative;
    return other;
  }

  // Whether the dense payload has at most `limit` bytes; if so, it is left in `alternative`. Prefixes are
  // tried first: if a prefix already codes to more than the limit, so will the whole block.
  bool dense_fits(const Changes& changes, std::size_t limit) {
    const auto first = [&](std::size_t size) {
      return changes.block.empty() ? (*read_prefix)(prefix.take(size)) : changes.block.first(size);
    };
    const std::size_t prefix_limit = limit + limit / 8 + 64;
    // In the first prefix of 16-bit floats, the low plane alone exceeds the limit, so nothing is compressed.
    for (std::size_t size = (prefix_limit / 4 + 8) * 8; size < changes.size / 2; size *= 4) {
      put_dense(first(size), changes.format, alternative, prefix_limit);
      if (alternative.size() > prefix_limit) return false;
    }
    put_dense(first(changes.size), changes.format, alternative, limit);
    return alternative.size() <= limit;
  }

  // A dense block lets replay skip all earlier deltas, which is worth a few more bytes.
  std::size_t dense_size_limit(std::size_t delta_size) const {
    return wanted == Encoding::automatic ? delta_size + delta_size / 64 : delta_size;
  }

  // Predicts that dense will win, which saves coding a delta that would be thrown away.
  bool base_is_useless(const Changes& changes) {
    return wanted == Encoding::automatic && many_changed(changes) &&
           (changes.format.exponent_bits > 0 || looks_random(changes)) &&
           dense_fits(changes, dense_size_limit(estimate_residual_size(changes)));
  }

  static bool many_changed(const Changes& changes) {
    return changes.positions.size() * changes.format.width > changes.size / 4;
  }

  // Whether a sample from the middle of the XOR compresses badly. If it compresses well, the block has
  // patterns that estimate_residual_size() cannot see.
  bool looks_random(const Changes& changes) {
    const std::size_t start = changes.block.size() / 16 * 8;
    const std::size_t size = std::min(changes.block.size() - start, std::size_t{4096});
    put_as(BlockEncoding::dense_xor,
           {changes.base.subspan(start, size), changes.block.subspan(start, size), changes.format},
           alternative);
    return alternative.size() > size / 2;
  }

  std::optional<BlockEncoding> put_changes(const Changes& changes, Bytes& to) {
    if (changes.positions.empty()) return std::nullopt;
    if (hurries && wanted == Encoding::automatic && many_changed(changes)) return put_in_a_hurry(changes, to);
    if (!base_is_useless(changes)) {
      const BlockEncoding encoding = put_delta(changes, to);
      if (!dense_fits(changes, dense_size_limit(to.size()))) return encoding;
    }
    to = alternative;
    return BlockEncoding::dense;
  }

  Encoding wanted;
  bool hurries = false;
  PlaneWriter planes;
  OverwriteCoder overwrite;
  ResidualEncoder residual;
  ChangeFinder finder;
  Changes found;
  Scratch<std::uint8_t> difference;
  Bytes alternative;
  const PrefixReader* read_prefix = nullptr;
  Scratch<std::uint8_t> prefix;
};

BlockEncoder::BlockEncoder(const EncodingOptions& options) : state_(std::make_unique<State>(options)) {}
BlockEncoder::BlockEncoder(BlockEncoder&&) noexcept = default;
BlockEncoder::~BlockEncoder() = default;

void BlockEncoder::set_hurry(bool hurries) { state_->hurries = hurries; }

const Changes& BlockEncoder::changes() const { return state_->found; }

std::optional<BlockEncoding> BlockEncoder::encode(ByteView base, ByteView block, ElementFormat format,
                                                  Bytes& payload, ChecksumPair* checksums,
                                                  MutableByteView copy) {
  State& state = *state_;
  format = usable_format(block, format);
  if (base.empty()) {
    if (checksums != nullptr) *checksums = {0, xxh3_of(block)};
    state.put_dense(block, format, payload);
    return BlockEncoding::dense;
  }

  state.found = state.finder.find(base, block, format, checksums, copy);
  return state.put_changes(state.found, payload);
}

std::optional<BlockEncoding> BlockEncoder::encode(const Changes& changes, const PrefixReader& read,
                                                  Bytes& payload) {
  State& state = *state_;
  if (state.wanted == Encoding::dense || State::many_changed(changes))
    throw std::logic_error("the encoder needs the whole block and its base");
  state.found = changes;
  state.read_prefix = &read;
  return state.put_changes(changes, payload);
}

}  // namespace pulsepack
