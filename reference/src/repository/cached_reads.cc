// What a repository keeps in its cache once it is verified.
#include "repository/range_cache.h"
#include "repository/repository.h"

namespace pulsepack {
namespace {

// With the hash in it, a reader gets only what it would have accepted from the store.
RangeCache::Key verified_key(const Repository& repository, const std::string& key, const Digest& hash,
                             std::uint64_t part, std::uint64_t size) {
  return {repository.location(), key + hash.hex(), part, size};
}

RangeCache::Key verified_key(const Repository& repository, const Hop& hop, std::uint64_t part = 0) {
  return verified_key(repository, hop.root.key, hop.root.sha256, part, hop.root.size);
}

}  // namespace

std::shared_ptr<const Edge> Repository::cached_edge(const Hop& hop) const {
  auto edge = cache() != nullptr ? cache()->find<Edge>(verified_key(*this, hop)) : nullptr;
  return edge && edge->target == hop.target && edge->base == hop.base ? edge : nullptr;
}

std::shared_ptr<const Edge> Repository::shared_edge(const Hop& hop) const {
  if (auto edge = cached_edge(hop)) return edge;
  auto edge = std::make_shared<const Edge>(fetch_edge(hop));
  if (cache() != nullptr) cache()->add(verified_key(*this, hop), edge, hop.root.size);
  return edge;
}

std::shared_ptr<const PlacedIndex> Repository::shared_index(const Hop& hop, const Edge& edge,
                                                            std::size_t pack) const {
  if (auto index = cache() != nullptr ? cache()->find<PlacedIndex>(verified_key(*this, hop, pack)) : nullptr)
    return index;
  auto index = std::make_shared<const PlacedIndex>(fetch_pack_index(edge.packs[pack], hop.root.key));
  const std::uint64_t size = edge.packs[pack].index.size() + index->places.size() * sizeof(ChunkPlace);
  if (cache() != nullptr) cache()->add(verified_key(*this, hop, pack), index, size);
  return index;
}

std::shared_ptr<const Bytes> Repository::cached_chunk(const std::string& pack_key, ByteRange range,
                                                      const Digest& hash) const {
  if (cache() == nullptr) return nullptr;
  return cache()->find<Bytes>(verified_key(*this, pack_key, hash, range.offset, range.size));
}

bool Repository::caches(std::uint64_t size) const {
  return cache() != nullptr && cache()->has_room_for(size);
}

void Repository::cache_chunk(const std::string& pack_key, std::uint64_t offset, const Digest& hash,
                             ByteView chunk) const {
  cache()->add(verified_key(*this, pack_key, hash, offset, chunk.size()),
               std::make_shared<const Bytes>(chunk.begin(), chunk.end()), chunk.size());
}

}  // namespace pulsepack
