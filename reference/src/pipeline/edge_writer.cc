#include "pipeline/edge_writer.h"

#include <utility>

#include "base/fail.h"
#include "base/huge_pages.h"
#include "base/sha256.h"
#include "format/limits.h"
#include "kernels/leaf_hash.h"

namespace pulsepack {
namespace {

constexpr std::size_t kMostBlocksInPack = 16384;
constexpr std::uint64_t kMostInlinedBlocks = 2 * kMostBlocksInPack;
constexpr unsigned kMostFullUploads = 4;
constexpr std::uint64_t kFirstDeltaPackSize = 2 * kMiB;
// A reader of one tensor fetches whole chunks, so deltas get small ones: a sparse delta would fit in a single
// usual chunk.
constexpr std::uint64_t kDeltaChunkSize = 16 * kKiB;

// A replay skips the dense blocks that a later delta replaces, but fetches whole chunks. So a large dense
// payload, such as optimizer state, does not share a chunk with changes that every replay needs.
bool is_worth_parting(const CodedBlock& last, std::uint64_t chunk_size, const CodedBlock& next) {
  constexpr std::uint64_t kLargeDenseSize = 64 * kKiB;
  return needs_base(last.encoding) != needs_base(next.encoding) &&
         (needs_base(next.encoding) ? chunk_size : next.payload_size) >= kLargeDenseSize;
}

}  // namespace

EdgeWriter::EdgeWriter(Attempt& attempt, ObjectKind kind, Step step, PackSizes sizes)
    : attempt_(attempt), is_delta_(kind != ObjectKind::anchor), step_(step), sizes_(sizes) {}

// Followers wait for a delta, and its last pack travels only after all coding is done. So packs start small,
// and stay a small share of what came before them.
std::uint64_t EdgeWriter::pack_size() const {
  return is_delta_ ? std::min(sizes_.pack, std::max(kFirstDeltaPackSize, sealed_size_ / 16)) : sizes_.pack;
}

void EdgeWriter::add(const CodedBlock& coded, ByteView payload) {
  if (draft_.bytes.size() >= pack_size() || draft_.index.blocks.size() == kMostBlocksInPack) seal_pack(false);
  if (draft_.bytes.empty()) append(draft_.bytes, object_header(ObjectKind::pack));
  // Past the first MiB, take all the room at once: doubling would copy, and overshoot by far.
  if (draft_.bytes.size() >= kMiB) reserve_huge_pages(draft_.bytes, pack_size() + kMaxPayloadSize);
  if (draft_.index.chunks.empty() ||
      chunk_size_ >=
          (is_delta_ || sizes_.is_sparse ? std::min(sizes_.chunk, kDeltaChunkSize) : sizes_.chunk) ||
      is_worth_parting(draft_.index.blocks.back(), chunk_size_, coded)) {
    draft_.index.chunks.emplace_back();
    chunk_size_ = 0;
  }
  ++draft_.index.chunks.back().block_count;
  draft_.index.blocks.push_back(coded);
  append(draft_.bytes, payload);
  chunk_size_ += payload.size();
}

void EdgeWriter::seal_pack(bool is_last) {
  const bool is_only = is_last && packs_.empty() && uploads_.empty();
  const std::uint64_t most_uploads = std::min<std::uint64_t>(kMostFullUploads * sizes_.pack / pack_size(),
                                                             attempt_.repository().parallelism());
  Draft draft = std::exchange(draft_, {});
  sealed_blocks_ += draft.index.blocks.size();
  // An index in the root saves a request at each end.
  const bool inline_index = is_only || (pack_size() < sizes_.pack && sealed_blocks_ <= kMostInlinedBlocks);
  sealed_size_ += draft.bytes.size();
  while (uploads_.size() >= std::max<std::uint64_t>(most_uploads, 1)) await_oldest();
  // A finished upload has a buffer to spare.
  if (draft_.bytes.capacity() == 0 && !uploads_.empty() &&
      uploads_.front().wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    await_oldest();
  }
  uploads_.push_back(std::async(
      is_last ? std::launch::deferred : std::launch::async, &EdgeWriter::upload, this, std::move(draft),
      attempt_.new_key({ObjectKind::pack, step_, is_delta_ ? ObjectKind::delta : ObjectKind::anchor}),
      inline_index));
  if (is_last) uploads_.back().wait();
}

EdgeWriter::Uploaded EdgeWriter::upload(Draft draft, const std::string& key, bool inline_index) {
  std::vector<ByteView> chunks;
  for (const ChunkPlace& place : draft.index.chunk_places())
    chunks.push_back(ByteView(draft.bytes).subspan(place.offset, place.size));
  const std::vector<Digest> hashes = sha256_of_each(chunks);
  for (std::size_t i = 0; i < hashes.size(); ++i) draft.index.chunks[i].sha256 = hashes[i];
  attempt_.put(key, draft.bytes);
  Pack pack{key, draft.bytes.size(), draft.index.blocks.front().block, draft.index.blocks.back().block};
  Bytes index = encode_pack_index(draft.index);
  if (inline_index) {
    pack.index.inlined = std::move(index);
  } else {
    pack.index.stored = {index_key_of(key), index.size(), sha256(index)};
    attempt_.put(pack.index.stored->key, index);
  }
  draft.bytes.clear();
  return {std::move(pack), std::move(draft.bytes)};
}

// The next pack reuses the buffer of the finished upload, since fresh memory costs a page fault for each
// page.
void EdgeWriter::await_oldest() {
  Uploaded uploaded = uploads_.front().get();
  uploads_.pop_front();
  packs_.push_back(std::move(uploaded.pack));
  draft_.bytes = std::move(uploaded.buffer);
}

std::vector<Pack> EdgeWriter::finish_packs() {
  if (!draft_.bytes.empty()) seal_pack(true);
  while (!uploads_.empty()) await_oldest();
  return std::exchange(packs_, {});
}

EdgeRecord EdgeWriter::write_root(const Edge& edge, Serial base) {
  const Bytes root = encode_edge(edge);
  if (root.size() > limits::kRootSize) {
    fail(ErrorClass::limit, "the list of packs and spans is larger than {} bytes", limits::kRootSize);
  }
  EdgeRecord record{base, attempt_.put_new({edge.base ? ObjectKind::delta : ObjectKind::anchor, step_}, root),
                    root.size(), edge.loan ? edge.loan->size() : 0};
  for (const Pack& pack : edge.packs)
    record.total_size += pack.size + (pack.index.stored ? pack.index.size() : 0);
  return record;
}

}  // namespace pulsepack
