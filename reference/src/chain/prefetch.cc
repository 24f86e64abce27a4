#include "chain/prefetch.h"

#include "base/error_policy.h"
#include "repository/reachable.h"
#include "repository/read_ahead.h"

namespace pulsepack {
namespace {

// A reader fetches many pages or packs side by side itself, so only a few are worth fetching ahead.
constexpr std::size_t kMostPrefetchedPages = 3;

void prefetch_manifest(const Repository& cached, const ObjectRef& ref) {
  if (!cached.caches(ref.size)) return;
  const std::vector<ObjectRef> pages = cached.parse_object(ref, decode_manifest).stored_pages();
  if (pages.size() > kMostPrefetchedPages) return;
  for (const ObjectRef& page : pages) {
    if (cached.caches(page.size)) cached.fetch_object(page);
  }
}

void prefetch_payloads(const Repository& cached, const EdgeRecord& record) {
  const Edge edge = fetch_edge_root(cached, record);
  if (edge.packs.size() != 1) return;
  const Pack& pack = edge.packs.front();
  const PlacedIndex placed(cached.fetch_pack_index(pack, record.root.key));
  const Bytes bytes = cached.fetch_pack(pack, placed.index);
  for (std::size_t i = 0; i < placed.places.size(); ++i) {
    const ChunkPlace& place = placed.places[i];
    cached.cache_chunk(pack.key, place.offset, placed.index.chunks[i].sha256,
                       ByteView(bytes).subspan(place.offset, place.size));
  }
}

}  // namespace

void visit_prefetched(const Repository& cached, std::span<const StepRecord> records, Prefetched what,
                      const std::function<void(std::size_t)>& visit) {
  std::map<Serial, Serial> previous;
  for (std::size_t i = 1; what == Prefetched::payloads && i < records.size(); ++i)
    previous[records[i].serial] = records[i - 1].serial;
  const auto prefetch = [&](const StepRecord& record) {
    try {
      prefetch_manifest(cached, record.manifest);
      const auto base = previous.find(record.serial);
      for (const EdgeRecord& edge : record.edges) {
        if (base != previous.end() && edge.base == base->second && cached.caches(edge.total_size)) {
          prefetch_payloads(cached, edge);
        } else if (cached.caches(edge.root.size)) {
          cached.fetch_object(edge.root);
        }
      }
    } catch (const Error& error) {
      if (!can_replace(Supplier::store, error)) throw;
    }
    return true;
  };
  std::size_t next = 0;
  ReadAhead<bool> ahead(cached, prefetch, [&](const StepRecord&, bool) {
    visit(next++);
    return false;
  });
  for (const StepRecord& record : records) ahead.add(record);
  ahead.finish();
}

}  // namespace pulsepack
