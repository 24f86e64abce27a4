// Anchors, deltas and the indexes of their packs (spec/edges.md).
#pragma once

#include <vector>

#include "format/object.h"
#include "format/origin.h"

namespace pulsepack {

// Has the bytes of the schema's struct.
struct CodedBlock {
  std::uint64_t block = 0;
  std::uint64_t base_checksum = 0;
  std::uint64_t result_checksum = 0;
  std::uint32_t payload_size = 0;
  BlockEncoding encoding{};
  std::array<std::uint8_t, 3> reserved{};
  bool operator==(const CodedBlock&) const = default;
};

// Consecutive payloads of a pack that are hashed and fetched together. The specification and the schema call
// this a run.
struct Chunk {
  Digest sha256;
  std::uint64_t block_count = 0;
  bool operator==(const Chunk&) const = default;
};

// Where a chunk lies in its pack, and which entries of the index it holds.
struct ChunkPlace {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t first_payload = 0;  // counted from `offset`
  std::span<const CodedBlock> blocks;
};

struct PackIndex {
  std::vector<Chunk> chunks;
  std::vector<CodedBlock> blocks;

  // One for each chunk. They point into `blocks`.
  std::vector<ChunkPlace> chunk_places() const;
  bool operator==(const PackIndex&) const = default;
};

struct Pack {
  std::string key;
  std::uint64_t size = 0;
  std::uint64_t first_block = 0;
  std::uint64_t last_block = 0;
  Page index;
  bool operator==(const Pack&) const = default;
};

struct Edge {
  Digest target;
  std::optional<Digest> base;  // empty in an anchor
  std::uint64_t block_count = 0;
  std::uint64_t base_block_count = 0;
  Spans spans;
  std::vector<Pack> packs;
  std::optional<Loan> loan;  // in an anchor that borrows at least one block
  bool operator==(const Edge&) const = default;
};

// A stand-in's positions mean nothing, so they are not checked.
enum class EdgeUse { step, stand_in };

Bytes encode_edge(const Edge& edge);
// `kind` is anchor or delta.
Edge decode_edge(ByteView object, ObjectKind kind, EdgeUse use = EdgeUse::step);

Bytes encode_pack_index(const PackIndex& index);
PackIndex decode_pack_index(ByteView object);
// Checks that the index is the one that `pack` describes.
void check_index_fits(const PackIndex& index, const Pack& pack);

// Checks each entry, and that they ascend from `lowest_block`.
void check_coded_blocks(std::span<const CodedBlock> blocks, std::uint64_t lowest_block);

}  // namespace pulsepack
