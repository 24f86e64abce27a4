// The hash-chained frames of a delta file (spec/delta-file.md).
#pragma once

#include <functional>

#include "format/edge.h"
#include "pulsepack/keys.h"

namespace pulsepack {

enum class FrameType : std::uint32_t {
  begin = 1,
  base_files = 2,
  files = 3,
  tensors = 4,
  spans = 5,
  chunk = 6,
  end = 7
};

struct Frame {
  FrameType type{};
  Bytes payload;
};

class FrameWriter {
 public:
  FrameWriter(std::function<void(ByteView)> sink, std::optional<SigningKey> key);
  void write(FrameType type, ByteView payload);

 private:
  std::function<void(ByteView)> sink_;
  std::optional<SigningKey> key_;
  Digest hash_;
};

class FrameReader {
 public:
  // `source` returns how many bytes it read into its argument, and 0 only at the end.
  FrameReader(std::function<std::size_t(MutableByteView)> source, const std::optional<PublicKey>& trust);

  // The next frame, authenticated and in a legal order. Not to be called again after the end frame.
  Frame next();
  const std::optional<PublicKey>& signer() const { return signer_; }

 private:
  Bytes take(std::size_t size);
  void check_order(FrameType type);

  std::function<std::size_t(MutableByteView)> source_;
  std::optional<PublicKey> signer_;
  Digest hash_;
  FrameType last_type_{};
};

struct DeltaBegin {
  bool single_file = false;
  bool same_tensors = false;
  std::uint64_t base_block_count = 0;
  bool has_segments = false;  // it lists the read feature "delta-segments"
};

struct DeltaEnd {
  Digests digests;
  std::uint64_t kept_checksum = 0;
};

struct DeltaChunk {
  std::vector<CodedBlock> blocks;
  Bytes payloads;
};

Bytes encode_begin(const DeltaBegin& begin);
DeltaBegin decode_begin(ByteView payload);
Bytes encode_end(const DeltaEnd& end);
DeltaEnd decode_end(ByteView payload);
Bytes encode_chunk(const DeltaChunk& chunk);
DeltaChunk decode_chunk(ByteView payload, std::uint64_t lowest_block);
std::vector<Bytes> encode_span_frames(const Spans& spans);
// Adds one frame's spans to those of the frames before it.
void decode_span_frame(ByteView payload, Spans& spans);

}  // namespace pulsepack
