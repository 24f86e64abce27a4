// A section is bytes of a known length, stored as they are or compressed with zstd or lz4.
#pragma once

#include "base/bytes.h"
#include "codec/scratch.h"
#include "pulsepack/options.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace pulsepack {

// Noise has skewed byte counts but few repeats, so searching it for matches costs both time and size.
enum class Texture { noise, patterned };

class SectionWriter {
 public:
  explicit SectionWriter(const EncodingOptions& options);

  // `bytes` has 1 to kBlockSize bytes.
  void put(ByteView bytes, Texture texture, Bytes& to);

 private:
  ByteView compress_zstd(ByteView bytes, bool skip_matches);
  ByteView compress_lz4(ByteView bytes);

  EncodingOptions options_;
  std::unique_ptr<ZSTD_CCtx_s, std::size_t (*)(ZSTD_CCtx_s*)> zstd_;
  Scratch<std::uint8_t> compressed_;
};

class SectionReader {
 public:
  SectionReader();

  // `scratch` is as long as the section's content. The result is `scratch`, filled, or a part of the input.
  ByteView take(ByteReader& from, MutableByteView scratch);

 private:
  void decompress_zstd(ByteView frame, MutableByteView out);

  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> zstd_;
};

}  // namespace pulsepack
