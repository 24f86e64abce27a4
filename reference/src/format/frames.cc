#include "format/frames.h"

#include "base/sha256.h"
#include "delta_file_generated.h"
#include "format/envelope.h"
#include "format/flat.h"
#include "format/limits.h"

namespace pulsepack {

FrameWriter::FrameWriter(std::function<void(ByteView)> sink, std::optional<SigningKey> key)
    : sink_(std::move(sink)), key_(std::move(key)) {
  Bytes preamble = object_header(ObjectKind::delta_file);
  append(preamble, (key_ ? key_->public_key() : PublicKey{}).bytes);
  hash_ = sha256(preamble);
  sink_(preamble);
}

void FrameWriter::write(FrameType type, ByteView payload) {
  Bytes frame;
  append_le(frame, type);
  append_le(frame, static_cast<std::uint32_t>(payload.size()));
  append(frame, payload);
  hash_ = Sha256().update(hash_.bytes).update(frame).finish();
  append(frame, hash_.bytes);
  if (key_) append(frame, key_->sign(signed_message(ObjectKind::delta_file, hash_)).bytes);
  sink_(frame);
}

FrameReader::FrameReader(std::function<std::size_t(MutableByteView)> source,
                         const std::optional<PublicKey>& trust)
    : source_(std::move(source)) {
  const Bytes header = take(kHeaderSize);
  body_of(header, ObjectKind::delta_file);
  const auto key = load_le<PublicKey>(take(sizeof(PublicKey)).data());
  if (key != PublicKey{}) signer_ = key;
  if (trust && signer_ != trust) {
    fail(ErrorClass::untrusted, "it is {}, and the trusted key is {}",
         signer_ ? "signed by " + key.hex() : "not signed", trust->hex());
  }
  hash_ = Sha256().update(header).update(key.bytes).finish();
}

Bytes FrameReader::take(std::size_t size) {
  Bytes bytes(size);
  for (MutableByteView rest = bytes; !rest.empty();) {
    const std::size_t count = source_(rest);
    if (count == 0) fail(ErrorClass::corrupt, "it is cut short; copy or make it again");
    rest = rest.subspan(count);
  }
  return bytes;
}

Frame FrameReader::next() {
  const Bytes prefix = take(8);
  const auto size = load_le<std::uint32_t>(&prefix[4]);
  if (size > limits::kFrameSize) {
    fail(ErrorClass::limit, "a frame claims {} bytes, and the limit is {}; it may be damaged", size,
         limits::kFrameSize);
  }
  Frame frame{load_le<FrameType>(prefix.data()), take(size)};
  hash_ = Sha256().update(hash_.bytes).update(prefix).update(frame.payload).finish();
  if (hash_ != load_le<Digest>(take(sizeof(Digest)).data())) {
    fail(ErrorClass::corrupt, "a frame does not match its hash; copy or make it again");
  }
  if (signer_ && !is_valid_signature(*signer_, signed_message(ObjectKind::delta_file, hash_),
                                     load_le<Signature>(take(sizeof(Signature)).data()))) {
    fail(ErrorClass::untrusted, "the signature of a frame is wrong");
  }
  check_order(frame.type);
  std::array<std::uint8_t, 1> extra{};
  if (frame.type == FrameType::end && source_(extra) != 0)
    fail(ErrorClass::corrupt, "bytes follow its last frame");
  return frame;
}

void FrameReader::check_order(FrameType type) {
  if (type > FrameType::end) {
    fail(ErrorClass::unsupported, "frame type {} is unknown; upgrade pulsepack",
         static_cast<std::uint32_t>(type));
  }
  if (type < last_type_ || (type == FrameType::begin) != (last_type_ == FrameType{})) {
    fail(ErrorClass::malformed, "its frames are out of order");
  }
  last_type_ = type;
}

Bytes encode_begin(const DeltaBegin& begin) {
  FlatBuilder builder;
  const auto read_features = begin.has_segments ? write_features(builder, {features::kDeltaSegments}) : 0;
  return finish_flat({}, builder,
                     fb::CreateDeltaBegin(builder, read_features, begin.single_file, begin.same_tensors,
                                          begin.base_block_count));
}

DeltaBegin decode_begin(ByteView payload) {
  FlatReader reader(payload);
  const auto& flat = reader.root<fb::DeltaBegin>();
  const features::Names named = reader.refuse_features(flat.read_features(), features::List::delta_read);
  return {flat.single_file(), flat.same_tensors(), flat.base_block_count(),
          features::has(named, features::kDeltaSegments)};
}

Bytes encode_end(const DeltaEnd& end) {
  FlatBuilder builder;
  return finish_flat({}, builder,
                     fb::CreateDeltaEnd(builder, FlatHash(end.digests.weights).get(),
                                        FlatHash(end.digests.checkpoint).get(), end.kept_checksum));
}

DeltaEnd decode_end(ByteView payload) {
  FlatReader reader(payload);
  const auto& flat = reader.root<fb::DeltaEnd>();
  return {FlatReader::digests(flat), flat.kept_checksum()};
}

Bytes encode_chunk(const DeltaChunk& chunk) {
  Bytes payload;
  append_le<std::uint64_t>(payload, chunk.blocks.size());
  for (const CodedBlock& coded : chunk.blocks) append_le(payload, coded);
  append(payload, chunk.payloads);
  return payload;
}

DeltaChunk decode_chunk(ByteView payload, std::uint64_t lowest_block) {
  ByteReader reader(payload);
  DeltaChunk chunk;
  std::uint64_t payloads_size = 0;
  for (auto count = reader.take_le<std::uint64_t>(); count > 0; --count) {
    chunk.blocks.push_back(reader.take_le<CodedBlock>());
    payloads_size += chunk.blocks.back().payload_size;
  }
  check_coded_blocks(chunk.blocks, lowest_block);
  if (payloads_size != reader.rest().size())
    fail(ErrorClass::malformed, "a chunk frame is not as long as its payloads");
  chunk.payloads.assign(reader.rest().begin(), reader.rest().end());
  return chunk;
}

std::vector<Bytes> encode_span_frames(const Spans& spans) {
  std::vector<Bytes> frames;
  for (const Span& span : spans) {
    if (frames.empty() || frames.back().size() >= kMiB) frames.emplace_back();
    append_le(frames.back(), span);
  }
  return frames;
}

void decode_span_frame(ByteView payload, Spans& spans) {
  ByteReader reader(payload);
  do {
    spans.push_back(reader.take_le<Span>());
  } while (!reader.rest().empty());
}

}  // namespace pulsepack
