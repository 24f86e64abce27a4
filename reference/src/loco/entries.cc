#include "loco/entries.h"

#include "codec/varint.h"
#include "format/digest.h"
#include "kernels/checksum.h"

namespace pulsepack::loco {
namespace {

std::uint64_t checksum_of(const Entries& entries, std::size_t block_size) {
  const ConstIndexList listed = entries.values.size() < block_size ? entries.positions : ConstIndexList{};
  const ByteView positions(reinterpret_cast<const std::uint8_t*>(listed.data()), listed.size_bytes());
  return checksum_of_list(std::array{checksum(positions), checksum(bytes_of_floats(entries.values))});
}

}  // namespace

void EntryWriter::put(const Entries& entries, std::size_t block_size, Bytes& payload) {
  payload.clear();
  if (entries.values.empty()) return;
  append_le(payload, checksum_of(entries, block_size));
  append_varint(payload, entries.values.size());
  planes_.put(bytes_of_floats(entries.values), {sizeof(float), true}, Texture::noise, payload);
  if (entries.values.size() < block_size) {
    put_subset(streams_, entries.positions, static_cast<std::uint32_t>(block_size));
  }
  streams_.finish(payload);
}

Entries EntryReader::take(ByteView payload, const Arrays& like, std::uint64_t block) {
  Entries entries;
  try {
    entries = take(payload, like.block(block).size());
  } catch (const Error& error) {
    fail_because(error, {}, "in the block from {}, {}", like.describe(block, 0), error.what());
  }
  if (const auto bad = find_non_finite(entries.values)) {
    fail(ErrorClass::malformed, "it holds a NaN or an infinity for {}",
         like.describe(block, entries.positions[*bad]));
  }
  return entries;
}

Entries EntryReader::take(ByteView payload, std::size_t block_size) {
  if (payload.empty()) return {};
  ByteReader reader(payload);
  const auto stated_checksum = reader.take_le<std::uint64_t>();
  const std::size_t count = take_varint(reader);
  if (count == 0 || count > block_size) {
    fail(ErrorClass::malformed, "a payload has {} entries for {} elements", count, block_size);
  }
  const PlaneFormat format = take_plane_format(reader);
  if (format.width != sizeof(float))
    fail(ErrorClass::malformed, "the values are {} bytes wide", format.width);
  const std::span<float> values = values_.take(count);
  planes_.take(reader, format, {reinterpret_cast<std::uint8_t*>(values.data()), values.size_bytes()});
  const IndexList positions = positions_.take(count);
  StreamReader streams(reader.rest());
  take_subset(streams, static_cast<std::uint32_t>(block_size), positions);
  streams.finish();
  const Entries entries{positions, values};
  if (checksum_of(entries, block_size) != stated_checksum) {
    fail(ErrorClass::mismatch, "the decoded entries do not match their checksum");
  }
  return entries;
}

std::uint64_t count_entries(std::span<const ByteView> payloads) {
  std::uint64_t count = 0;
  for (const ByteView payload : payloads) {
    if (payload.empty()) continue;
    ByteReader reader(payload);
    reader.take_le<std::uint64_t>();  // the checksum
    count += take_varint(reader);
  }
  return count;
}

void scatter(const Entries& entries, std::span<float> block) {
  for (std::size_t i = 0; i < entries.positions.size(); ++i) block[entries.positions[i]] = entries.values[i];
}

}  // namespace pulsepack::loco
