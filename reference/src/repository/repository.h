// The one way from the rest of the library to a Store. It meters each transfer, gives each error its origin,
// tests conditional writes, and authenticates immutable objects before anything is parsed.
#pragma once

#include "base/fail.h"
#include "format/edge.h"
#include "format/keys.h"
#include "pulsepack/store.h"

namespace pulsepack {

// One edge of a path, with the manifests that the chain gives for its ends.
struct Hop {
  ObjectRef root;
  Digest target;
  std::optional<Digest> base;
  std::uint64_t total_size = 0;  // with what it borrows
  bool borrows = false;
};

// An index, and where its chunks lie.
struct PlacedIndex {
  explicit PlacedIndex(PackIndex decoded) : index(std::move(decoded)), places(index.chunk_places()) {}
  PlacedIndex(const PlacedIndex&) = delete;

  PackIndex index;
  std::vector<ChunkPlace> places;
};

// How the origin of a run may be reached. A repository that is opened as an origin inherits it.
struct OriginRoute {
  NetworkOptions network;                      // with the places that the user gave
  std::vector<Digest> followed;                // the steps that are being read as origins, outermost first
  bool uses_local_copies = true;               // false for a check of what other readers would get
  std::vector<std::shared_ptr<Store>> stores;  // mirrors of the run or of its origin
};

// Thread-safe. Copies are cheap, and share the probe's result.
class Repository {
 public:
  explicit Repository(std::shared_ptr<Store> store, const Runtime& runtime = {});
  // The store must outlive all copies.
  explicit Repository(Store& store, const Runtime& runtime = {});

  // A copy that fetches each small immutable object once, for one job that replays the same edges many times.
  // It does not notice later damage, so it must not outlive that job.
  Repository with_cache() const;

  const OriginRoute& origin_route() const { return *route_; }
  Repository with_origin_route(OriginRoute route) const;
  Repository without_local_copies() const;
  // These open another store with this one's runtime, cache and route, and keep it open for the next call.
  // Empty where Store::open_relative() gives null.
  std::optional<Repository> open_relative(const std::string& path) const;
  // For a location that the user gave. It gets none of this store's credentials.
  Repository open_given(const std::string& location) const;
  Repository open_on_hub(const std::string& name, const std::string& commit) const;

  std::string location() const;
  const StoreCapabilities& capabilities() const;
  unsigned parallelism() const;
  WriteSettings write_settings() const;
  void adopt_write_settings(const WriteSettings& remembered) const;

  // The chain.
  VersionedObject get_chain(const std::optional<ObjectVersion>& known = std::nullopt) const;
  bool has_chain() const { return size_of(kChainKey).has_value(); }
  bool swap_chain(ByteView bytes, const std::optional<ObjectVersion>& expected) const {
    return compare_and_swap(kChainKey, bytes, expected);
  }
  // For a writer that found no chain. Throws `usage` if the store is a directory with things in it that no
  // store has, which most likely means a wrong argument.
  void check_fit_for_new_run() const;

  // Verified reads. They throw `missing` or `corrupt`.
  Bytes fetch_object(const ObjectRef& ref) const;
  // Errors of `decode` are blamed on the object too.
  template <typename Decode>
  auto parse_object(const ObjectRef& ref, const Decode& decode) const {
    return with_error_context(ref.key, [&] { return decode(fetch_object(ref)); });
  }
  // Checks only the size, for a caller that authenticates the bytes in another way.
  Bytes fetch_sized(const std::string& key, std::uint64_t size) const;
  // Calls `parse` on the page's bytes. Errors blame the page if it is stored, and otherwise `owner`.
  void parse_page(const Page& page, const std::string& owner,
                  const std::function<void(ByteView)>& parse) const;
  Edge fetch_edge(const Hop& hop) const;
  // `edge_key` is the key of the anchor or delta that lists the pack.
  PackIndex fetch_pack_index(const Pack& pack, const std::string& edge_key) const;
  Bytes fetch_pack(const Pack& pack, const PackIndex& index) const;

  // Verified reads for replays. With a cache, none is fetched, hashed or decoded twice.
  std::shared_ptr<const Edge> shared_edge(const Hop& hop) const;
  // `pack` is a position among those of the hop's edge.
  std::shared_ptr<const PlacedIndex> shared_index(const Hop& hop, const Edge& edge, std::size_t pack) const;
  // These two are null unless the cache has it.
  std::shared_ptr<const Edge> cached_edge(const Hop& hop) const;
  std::shared_ptr<const Bytes> cached_chunk(const std::string& pack_key, ByteRange range,
                                            const Digest& hash) const;
  // Whether the chunks of a request of this size are worth caching.
  bool caches(std::uint64_t size) const;
  // `chunk` must have passed check_chunk(), and caches() must hold.
  void cache_chunk(const std::string& pack_key, std::uint64_t offset, const Digest& hash,
                   ByteView chunk) const;

  // The calls of Store. Nothing that they read is verified.
  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known = std::nullopt) const;
  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) const;
  std::optional<std::uint64_t> size_of(const std::string& key) const;
  void put(const std::string& key, ByteView bytes) const;
  // In a store that takes no conditions it compares and then writes, which is safe for a single writer only.
  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) const;
  void remove(const std::string& key) const;
  std::vector<ListedObject> list(const std::string& prefix) const;
  std::vector<std::string> list_folders() const;
  // The objects of runs in these folders. Empty if the store cannot be listed.
  std::optional<std::vector<ListedObject>> list_if_allowed(
      const std::vector<std::string>& folders = kRunFolders) const;

  // Whether compare_and_swap really refuses. The first call may write, so adopt the run's settings before it.
  bool honours_preconditions() const;

 private:
  struct State;

  bool send_swap(const std::string& key, ByteView bytes, const std::optional<ObjectVersion>& expected) const;
  bool passes_probe(const std::string& key) const;
  RangeCache* cache() const;
  std::optional<Repository> open_once(const std::string& name,
                                      const std::function<std::shared_ptr<Store>()>& open) const;

  std::shared_ptr<State> state_;
  std::shared_ptr<RangeCache> own_cache_;
  std::shared_ptr<const OriginRoute> route_;
};

// A key that no other writer's test uses.
std::string new_probe_key();

// Throws `corrupt` unless `hash`, which is that of the chunk at this offset of a pack, is the `expected` one.
void check_chunk(ByteView chunk, std::uint64_t offset, const Digest& hash, const Digest& expected);
// The same for every chunk. `bytes` has the size of the pack that the index describes.
void check_pack_bytes(ByteView bytes, const PackIndex& index);

}  // namespace pulsepack
