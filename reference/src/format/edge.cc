#include "format/edge.h"

#include "edge_generated.h"
#include "format/flat.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

FlatOffset<fb::Pack> write_pack(FlatBuilder& builder, const Pack& pack) {
  const auto key = builder.CreateString(pack.key);
  const auto index = write_page(builder, pack.index);
  return fb::CreatePack(builder, key, pack.size, pack.first_block, pack.last_block, index);
}

Pack read_pack(FlatReader& reader, const fb::Pack& flat, std::uint64_t block_count) {
  Pack pack{reader.key(flat.key()), flat.size(), flat.first_block(), flat.last_block(),
            reader.page(reader.table(flat.index(), "index"))};
  if (pack.size > limits::kPackSize)
    fail(ErrorClass::limit, "{} is larger than {} bytes", pack.key, limits::kPackSize);
  if (pack.first_block > pack.last_block || pack.last_block >= block_count) {
    fail(ErrorClass::malformed, "the blocks of {} are not a range within the step", pack.key);
  }
  return pack;
}

void check_coded_block(const CodedBlock& coded) {
  if (coded.encoding == BlockEncoding{}) fail(ErrorClass::malformed, "block {} has no encoding", coded.block);
  if (coded.encoding > BlockEncoding::residual) {
    fail(ErrorClass::unsupported, "block encoding {} is unknown; upgrade pulsepack",
         static_cast<int>(coded.encoding));
  }
  if (coded.reserved != decltype(coded.reserved){} ||
      (!needs_base(coded.encoding) && coded.base_checksum != 0)) {
    fail(ErrorClass::malformed, "the unused fields of block {} are not zero", coded.block);
  }
  if (coded.payload_size == 0) fail(ErrorClass::malformed, "the payload of block {} is empty", coded.block);
  if (coded.payload_size > kMaxPayloadSize) {
    fail(ErrorClass::limit, "the payload of block {} is larger than {} bytes", coded.block, kMaxPayloadSize);
  }
}

std::optional<Loan> read_loan(FlatReader& reader, const fb::Edge& flat, EdgeUse use) {
  Loan loan{.blocks = reader.values<BorrowedBlock>(flat.borrowed())};
  loan.files = reader.tables(flat.origin_files(), [&](const fb::OriginFile& file) {
    return OriginFile{reader.text(file.path(), "path"), file.size()};
  });
  if (loan.blocks.empty() && flat.origin() == nullptr) return std::nullopt;
  loan.origin = reader.origin(flat.origin());
  check_borrowed_blocks(loan.blocks, flat.block_count());
  if (loan.origin.is_on_hub() && use == EdgeUse::step) {
    check_origin_files(loan);
  } else {
    loan.files.clear();
  }
  return loan.blocks.empty() ? std::nullopt : std::optional(std::move(loan));
}

}  // namespace

Bytes encode_edge(const Edge& edge) {
  FlatBuilder builder;
  const auto spans = write_structs<fb::Span>(builder, edge.spans);
  const auto packs = write_tables(builder, edge.packs, write_pack);
  const Loan none;
  const Loan& loan = edge.loan ? *edge.loan : none;
  const auto named = edge.loan ? write_features(builder, {features::kOrigin}) : 0;
  const auto origin = edge.loan ? write_origin(builder, loan.origin) : 0;
  const auto borrowed = write_structs<fb::BorrowedBlock>(builder, loan.blocks);
  const auto files = write_tables(builder, loan.files, [](FlatBuilder& to, const OriginFile& file) {
    return fb::CreateOriginFile(to, to.CreateString(file.path), file.size);
  });
  return finish_flat(
      object_header(edge.base ? ObjectKind::delta : ObjectKind::anchor), builder,
      fb::CreateEdge(builder, named, FlatHash(edge.target).get(), FlatHash(edge.base).get(), edge.block_count,
                     edge.base_block_count, spans, packs, origin, borrowed, files));
}

Edge decode_edge(ByteView object, ObjectKind kind, EdgeUse use) {
  FlatReader reader(body_of(object, kind));
  const auto& flat = reader.root<fb::Edge>();
  const features::Names named = reader.refuse_features(
      flat.read_features(), kind == ObjectKind::anchor ? features::List::anchor_read : features::List::other);
  if (!named.empty()) reader.verify<fb::Edge>(named);
  Edge edge{.target = FlatReader::digest(flat.target(), "target"),
            .block_count = flat.block_count(),
            .base_block_count = flat.base_block_count(),
            .spans = reader.values<Span>(flat.spans())};
  if (kind == ObjectKind::delta) {
    edge.base = FlatReader::digest(flat.base(), "base");
  } else if (flat.base() != nullptr || edge.base_block_count != 0) {
    fail(ErrorClass::malformed, "an anchor has a base");
  }
  if (std::max(edge.block_count, edge.base_block_count) > limits::kBlocks) {
    fail(ErrorClass::limit, "it counts more than {} blocks", limits::kBlocks);
  }
  check_spans(edge.spans, edge.block_count, edge.base_block_count);
  edge.packs = reader.tables(flat.packs(),
                             [&](const fb::Pack& pack) { return read_pack(reader, pack, edge.block_count); });
  if (features::has(named, features::kOrigin)) edge.loan = read_loan(reader, flat, use);
  return edge;
}

std::vector<ChunkPlace> PackIndex::chunk_places() const {
  std::vector<ChunkPlace> places;
  std::span<const CodedBlock> rest = blocks;
  std::uint64_t offset = 0;
  for (const Chunk& chunk : chunks) {
    const std::uint64_t header = places.empty() ? kHeaderSize : 0;
    ChunkPlace place{offset, header, header, rest.first(chunk.block_count)};
    for (const CodedBlock& coded : place.blocks) place.size += coded.payload_size;
    rest = rest.subspan(chunk.block_count);
    offset += place.size;
    places.push_back(place);
  }
  return places;
}

Bytes encode_pack_index(const PackIndex& index) {
  FlatBuilder builder;
  const auto chunks = write_structs<fb::Run>(builder, index.chunks);
  const auto blocks = write_structs<fb::CodedBlock>(builder, index.blocks);
  return finish_flat(object_header(ObjectKind::pack_index), builder,
                     fb::CreatePackIndex(builder, chunks, blocks));
}

PackIndex decode_pack_index(ByteView object) {
  FlatReader reader(body_of(object, ObjectKind::pack_index));
  const auto& flat = reader.root<fb::PackIndex>();
  PackIndex index{reader.values<Chunk>(flat.runs()), reader.values<CodedBlock>(flat.blocks())};
  check_coded_blocks(index.blocks, 0);
  std::uint64_t left = index.blocks.size();
  for (const Chunk& chunk : index.chunks) {
    if (chunk.block_count == 0 || chunk.block_count > left)
      fail(ErrorClass::malformed, "a chunk has no blocks or too many");
    left -= chunk.block_count;
  }
  if (left != 0) fail(ErrorClass::malformed, "some blocks are in no chunk");
  for (const ChunkPlace& place : index.chunk_places()) {
    if (place.size > limits::kChunkSize)
      fail(ErrorClass::limit, "a chunk is larger than {} bytes", limits::kChunkSize);
  }
  return index;
}

void check_index_fits(const PackIndex& index, const Pack& pack) {
  const ChunkPlace last = index.chunk_places().back();
  if (index.blocks.front().block != pack.first_block || index.blocks.back().block != pack.last_block ||
      last.offset + last.size != pack.size) {
    fail(ErrorClass::malformed, "the index of {} disagrees with its size or its range of blocks", pack.key);
  }
}

void check_coded_blocks(std::span<const CodedBlock> blocks, std::uint64_t lowest_block) {
  if (blocks.empty()) fail(ErrorClass::malformed, "a list of coded blocks is empty");
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    check_coded_block(blocks[i]);
    if (i == 0 ? blocks[i].block < lowest_block : blocks[i].block <= blocks[i - 1].block) {
      fail(ErrorClass::malformed, "block {} is repeated or out of order", blocks[i].block);
    }
  }
}

}  // namespace pulsepack
