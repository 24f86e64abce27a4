#include "codec/sections.h"

#include <lz4.h>
#include <zstd.h>

#include <stdexcept>

#include "base/fail.h"
#include "codec/block.h"
#include "codec/byte_sample.h"
#include "codec/varint.h"

namespace pulsepack {
namespace {

enum SectionMethod : std::uint8_t { kStored = 0, kZstd = 1, kLz4 = 2 };

constexpr std::size_t kMaxVarintSize = 3;
// No frame or block of fewer bytes than this is worth its overhead.
constexpr std::size_t kMinCompressedInput = 16;
constexpr int kNoiseStride = 128;

std::size_t expect_zstd(std::size_t result) {
  if (ZSTD_isError(result) != 0) throw std::runtime_error(std::string("zstd: ") + ZSTD_getErrorName(result));
  return result;
}

// Whether an entropy coder would save under about 2%, as with the low bits of floats.
bool is_flat(ByteView bytes) {
  constexpr std::size_t kSamples = 1024;
  return bytes.size() >= 4 * kSamples && apparent_alphabet(bytes, bytes.size() / kSamples | 1) > 228;
}

void decompress_lz4(ByteView block, MutableByteView out) {
  const int size = static_cast<int>(out.size());
  if (LZ4_decompress_safe(text_of(block).data(), reinterpret_cast<char*>(out.data()),
                          static_cast<int>(block.size()), size) != size) {
    fail(ErrorClass::malformed, "an lz4 block does not decode to the section's {} bytes", size);
  }
}

}  // namespace

SectionWriter::SectionWriter(const EncodingOptions& options)
    : options_(options), zstd_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!zstd_) throw std::bad_alloc();
  expect_zstd(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_compressionLevel, options.zstd_level));
  // A window that covers any section makes every frame a single segment.
  expect_zstd(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_windowLog, std::countr_zero(kBlockSize)));
}

void SectionWriter::put(ByteView bytes, Texture texture, Bytes& to) {
  const bool skip_matches = texture == Texture::noise && options_.zstd_level == 1;
  if (options_.compressor != Compressor::none && bytes.size() >= kMinCompressedInput &&
      !(skip_matches && is_flat(bytes))) {
    const bool zstd = options_.compressor == Compressor::zstd;
    const ByteView compressed = zstd ? compress_zstd(bytes, skip_matches) : compress_lz4(bytes);
    if (compressed.size() + kMaxVarintSize < bytes.size()) {
      to.push_back(zstd ? kZstd : kLz4);
      append_varint(to, compressed.size());
      return append(to, compressed);
    }
  }
  to.push_back(kStored);
  append(to, bytes);
}

ByteView SectionWriter::compress_zstd(ByteView bytes, bool skip_matches) {
  // Zero restores the level's own value.
  expect_zstd(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_hashLog, skip_matches ? 6 : 0));
  expect_zstd(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_minMatch, skip_matches ? 7 : 0));
  // Long strides turn off the match search, except for long runs. zstd would then turn off its entropy coder
  // too, unless told by a parameter that has no stable name yet (ZSTD_c_literalCompressionMode; 1 is
  // "always").
  if (ZSTD_isError(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_experimentalParam5, skip_matches ? 1 : 0)) == 0)
    expect_zstd(ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_targetLength, skip_matches ? kNoiseStride : 0));
  const MutableByteView out = compressed_.take(ZSTD_compressBound(bytes.size()));
  return out.first(
      expect_zstd(ZSTD_compress2(zstd_.get(), out.data(), out.size(), bytes.data(), bytes.size())));
}

ByteView SectionWriter::compress_lz4(ByteView bytes) {
  const int size = static_cast<int>(bytes.size());
  const int bound = LZ4_compressBound(size);
  const MutableByteView out = compressed_.take(static_cast<std::size_t>(bound));
  return out.first(static_cast<std::size_t>(
      LZ4_compress_default(text_of(bytes).data(), reinterpret_cast<char*>(out.data()), size, bound)));
}

SectionReader::SectionReader() : zstd_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!zstd_) throw std::bad_alloc();
}

ByteView SectionReader::take(ByteReader& from, MutableByteView scratch) {
  const auto method = from.take_le<std::uint8_t>();
  if (method > kLz4) fail(ErrorClass::unsupported, "a section uses the unknown compressor {}", method);
  if (method == kStored) return from.take(scratch.size());
  const ByteView compressed = from.take(take_varint(from));
  if (method == kZstd) {
    decompress_zstd(compressed, scratch);
  } else {
    decompress_lz4(compressed, scratch);
  }
  return scratch;
}

void SectionReader::decompress_zstd(ByteView frame, MutableByteView out) {
  ByteReader header(frame);
  if (header.take_le<std::uint32_t>() != ZSTD_MAGICNUMBER) {
    fail(ErrorClass::malformed, "a zstd section does not start with a standard frame");
  }
  if ((header.take_le<std::uint8_t>() & 0x3F) != 0x20) {
    fail(ErrorClass::malformed, "a zstd frame is not a single segment without dictionary or checksum");
  }
  if (ZSTD_findFrameCompressedSize(frame.data(), frame.size()) != frame.size()) {
    fail(ErrorClass::malformed, "a zstd section is not exactly one frame");
  }
  // This allocates nothing, stops at the end of `out`, and holds the frame to its declared content size.
  if (ZSTD_decompressDCtx(zstd_.get(), out.data(), out.size(), frame.data(), frame.size()) != out.size()) {
    fail(ErrorClass::malformed, "a zstd frame does not decode to the section's {} bytes", out.size());
  }
}

}  // namespace pulsepack
