#include "pipeline/origin_places.h"

#include <algorithm>
#include <set>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/file_set.h"
#include "checkpoint/local_checkpoint.h"
#include "format/limits.h"
#include "pipeline/origin_blocks.h"
#include "pipeline/replay.h"
#include "repository/origin_stores.h"
#include "repository/parallel.h"
#include "repository/planner.h"
#include "store/hub.h"

namespace pulsepack {
namespace {

std::vector<std::uint64_t> blocks_in(const Spans& spans) {
  std::vector<std::uint64_t> blocks;
  for (const Span& span : spans) {
    for (std::uint64_t i = 0; i < span.count; ++i) blocks.push_back(span.first + i);
  }
  return blocks;
}

void check_sizes(const Repository& repository, const std::vector<NamedObject>& objects,
                 const Runtime& runtime) {
  for_each_in_parallel(repository, objects, runtime, [&](const NamedObject& object) {
    with_error_context(object.key, [&] { check_stored_size(repository, object); });
  });
}

void check_depth(const OriginRoute& route, const Origin& origin) {
  if (!origin.is_on_hub() && std::ranges::count(route.followed, origin.manifest) != 0)
    fail(ErrorClass::malformed, "its origins form a cycle");
  if (route.followed.size() >= limits::kOriginDepth)
    fail(ErrorClass::limit, "it lies more than {} origins deep", limits::kOriginDepth);
}

class ReadFunction final : public BlockSource {
 public:
  using Read = std::function<ByteView(std::uint64_t, MutableByteView)>;

  explicit ReadFunction(Read read) : read_(std::move(read)) {}
  ByteView read(std::uint64_t block, MutableByteView scratch) override { return read_(block, scratch); }

 private:
  Read read_;
};

class StandInPlace final : public OriginPlace {
 public:
  StandInPlace(Borrower borrower, Repository mirror)
      : borrower_(std::move(borrower)), mirror_(std::move(mirror)) {}

  Offer offer(const Loan& wanted) override {
    const std::optional<StandIn> found = fetch_stand_in(mirror_);
    if (!found || !found->edge.loan) return {};
    std::map<Digest, std::uint64_t> held;
    for (const BorrowedBlock& block : found->edge.loan->blocks) held.emplace(block.sha256, block.block);
    Spans spans;
    for (const BorrowedBlock& block : wanted.blocks) {
      if (const auto at = held.find(block.sha256); at != held.end())
        append_span(spans, {block.block, 1, at->second});
    }
    // Its entries describe what it holds. They must not send the replay to an origin.
    auto edge = std::make_shared<Edge>(found->edge);
    edge->loan.reset();
    const ReplayInput input{.path = {found->hop()},
                            .layout = &borrower_.layout,
                            .spans = spans,
                            .block_count = edge->block_count,
                            .last_edge = edge};
    return {"the stand-in in " + mirror_.location(), blocks_in(spans),
            std::make_shared<Replay>(mirror_, input, borrower_.runtime),
            [this, objects = found->objects()] { check_sizes(mirror_, objects, borrower_.runtime); }};
  }

 private:
  Borrower borrower_;
  Repository mirror_;
};

class StorePlace final : public OriginPlace {
 public:
  // Without a store, it follows the origin's location.
  StorePlace(Borrower borrower, std::optional<Repository> store)
      : borrower_(std::move(borrower)), store_(std::move(store)) {}

  Offer offer(const Loan& wanted) override {
    const Origin& origin = wanted.origin;
    OriginRoute route = borrower_.repository.origin_route();
    check_depth(route, origin);
    route.followed.push_back(origin.manifest);
    const Repository store = (store_ ? *store_ : follow_location(borrower_.repository, origin))
                                 .with_origin_route(std::move(route));
    const OriginStep step = find_origin_step_in(store, origin);
    chain_ = step.view.hash();
    const std::optional<Path> path =
        plan_path(step.view, {.target = step.record.serial, .avoided = avoided_});
    if (!path) throw Error(last_error_.value());
    ReplayInput input{path->hops, &borrower_.layout};
    for (const BorrowedBlock& block : wanted.blocks)
      append_span(input.spans, {block.block, 1, block.position});
    with_edge_context(path->hops.back(), [&] { input.last_edge = store.shared_edge(path->hops.back()); });
    input.block_count = input.last_edge->block_count;
    input.local = borrower_.local;
    return {store.location(), blocks_in(input.spans),
            std::make_shared<Replay>(store, input, borrower_.runtime), [this, store, hops = path->hops] {
              for (const Hop& hop : hops) with_edge_context(hop, [&] { check_hop(store, hop); });
            }};
  }

  // The other run may be pruned at any time, which replaces the edges to the pinned step and its chain's
  // pages.
  bool can_avoid(const Error& error) override {
    last_error_ = error;
    if (const auto* of_edge = dynamic_cast<const EdgeError*>(&error);
        of_edge != nullptr && avoided_.insert(of_edge->edge()).second)
      return true;
    return error.origin() == ErrorOrigin::store && error.allows(Recovery::reload) &&
           reloaded_after_.insert(chain_).second;
  }

 private:
  void check_hop(const Repository& store, const Hop& hop) const {
    const Edge edge = store.fetch_edge(hop);
    check_sizes(store, objects_of_edge({.root = hop.root}, edge), borrower_.runtime);
    if (edge.loan) check_origin_present(store, *edge.loan, borrower_.runtime);
  }

  Borrower borrower_;
  std::optional<Repository> store_;
  std::set<std::string> avoided_;
  Digest chain_;
  std::set<Digest> reloaded_after_;
  std::optional<Error> last_error_;
};

// Fetches runs of neighbouring blocks ahead of their use.
class HubBlocks final : public BlockSource {
 public:
  HubBlocks(const Repository& hub, const Loan& wanted, const Runtime& runtime) : fetcher_(hub, runtime, {}) {
    constexpr std::uint64_t kLargestRequest = 12 * kMiB;
    const OriginFileIndex index(wanted.files);
    for (const BorrowedBlock& block : wanted.blocks) {
      const auto [file, offset] = index.place_of(block);
      const std::uint32_t chunk =
          fetcher_.add_chunk(wanted.files[file].path, {offset, block.size}, std::nullopt, kLargestRequest);
      fetcher_.add_use(chunk, block.block);
      chunks_.emplace(block.block, chunk);
    }
  }

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    std::call_once(started_, &ChunkFetcher::start, &fetcher_);
    const std::uint32_t chunk = chunks_.at(block);
    Bytes spilled;
    std::ranges::copy(fetcher_.payload(chunk, {0, scratch.size()}, block, spilled), scratch.begin());
    fetcher_.release(chunk);
    return scratch;
  }

 private:
  ChunkFetcher fetcher_;
  std::map<std::uint64_t, std::uint32_t> chunks_;
  std::once_flag started_;
};

class HubPlace final : public OriginPlace {
 public:
  HubPlace(Borrower borrower, std::string name, std::string revision)
      : borrower_(std::move(borrower)), name_(std::move(name)), revision_(std::move(revision)) {}

  Offer offer(const Loan& wanted) override {
    check_depth(borrower_.repository.origin_route(), wanted.origin);
    const Repository hub = borrower_.repository.open_on_hub(name_, revision_);
    std::vector<NamedObject> files;
    for (const OriginFile& file : wanted.files) files.push_back({file.path, file.size});
    return {hub.location(), blocks_in(wanted.spans()),
            std::make_shared<HubBlocks>(hub, wanted, borrower_.runtime),
            [this, hub, files] { check_sizes(hub, files, borrower_.runtime); }};
  }

 private:
  Borrower borrower_;
  std::string name_;
  std::string revision_;
};

class HubCachePlace final : public OriginPlace {
 public:
  explicit HubCachePlace(fs::path folder) : folder_(std::move(folder)) {}

  Offer offer(const Loan& wanted) override {
    std::vector<bool> is_cached;
    for (const OriginFile& file : wanted.files) {
      std::error_code unreadable;
      is_cached.push_back(fs::file_size(folder_ / file.path, unreadable) == file.size);
    }
    const OriginFileIndex index(wanted.files);
    std::map<std::uint64_t, OriginFileIndex::Place> places;
    Offer offer{"the hub's cache at " + quote(folder_.native())};
    for (const BorrowedBlock& block : wanted.blocks) {
      // Without its hash, nothing would show that the cache has other bytes than the hub.
      if (!block.is_hashed() || !is_cached[index.place_of(block).file]) continue;
      places.emplace(block.block, index.place_of(block));
      offer.blocks.push_back(block.block);
    }
    const auto files =
        std::make_shared<FileSet>([folder = folder_, listed = wanted.files](std::uint32_t file) {
          return File::open(folder / listed[file].path);
        });
    offer.source =
        std::make_shared<ReadFunction>([files, places](std::uint64_t block, MutableByteView scratch) {
          const auto [file, offset] = places.at(block);
          files->get(static_cast<std::uint32_t>(file))->read_at(offset, scratch);
          return scratch;
        });
    return offer;
  }

 private:
  fs::path folder_;
};

// A checkpoint on disk. Its blocks are found by their checksums, so its files may have any names.
class CheckpointPlace final : public OriginPlace {
 public:
  CheckpointPlace(fs::path path, const Runtime& runtime) : path_(std::move(path)), runtime_(runtime) {}

  Offer offer(const Loan& wanted) override {
    const auto local = std::make_shared<LocalCheckpoint>(path_, LocalCheckpoint::Purpose::base);
    local->cut_as(local->files_with_segments());
    Workers workers(runtime_);
    const Layout& layout = local->layout();
    const LocalBlocks scanned =
        scan_blocks(layout, identity_spans(layout, all_items(layout)), *local, workers);
    std::map<std::pair<std::uint64_t, std::size_t>, std::uint64_t> by_content;
    for (const auto& [block, digest] : scanned.checksums.blocks())
      by_content.emplace(std::pair(digest.checksum, layout.place_of(block).size), block);
    Spans spans;
    for (const BorrowedBlock& block : wanted.blocks) {
      if (const auto at = by_content.find({block.checksum, block.size}); at != by_content.end())
        append_span(spans, {block.block, 1, at->second});
    }
    if (spans.empty()) fail(ErrorClass::missing, "{} has none of its weights", quote(path_.native()));
    return {quote(path_.native()), blocks_in(spans),
            std::make_shared<ReadFunction>([local, spans](std::uint64_t block, MutableByteView scratch) {
              return local->read(base_block_of(spans, block).value(), scratch);
            })};
  }

 private:
  fs::path path_;
  const Runtime& runtime_;
};

}  // namespace

std::vector<std::unique_ptr<OriginPlace>> origin_places(const Borrower& borrower, const Origin& origin) {
  const Repository& fork = borrower.repository;
  const Runtime& runtime = borrower.runtime;
  const OriginRoute& route = fork.origin_route();
  const std::optional<HubName> on_hub = origin.is_on_hub() ? HubName::parse(origin.location) : std::nullopt;
  std::vector<std::unique_ptr<OriginPlace>> places;
  places.push_back(std::make_unique<StandInPlace>(borrower, fork));
  if (on_hub && route.uses_local_copies)
    places.push_back(std::make_unique<HubCachePlace>(hub_cache_folder(on_hub->repository, origin.commit)));
  const auto add_store = [&](const Repository& store) {
    if (!on_hub) places.push_back(std::make_unique<StorePlace>(borrower, store));
    places.push_back(std::make_unique<StandInPlace>(borrower, store));
  };
  for (const std::string& location : given_origins(fork)) {
    if (const std::optional<HubName> name = HubName::parse(location)) {
      // A branch of the origin's own repository may have moved on since the fork was made.
      if (on_hub && name->repository != on_hub->repository)
        places.push_back(std::make_unique<HubPlace>(borrower, name->repository, name->revision));
      continue;
    }
    const Repository given = fork.open_given(location);
    const std::optional<fs::path>& path = given.capabilities().directory;
    if (path && is_present(*path) && !is_present(*path / kChainKey)) {
      if (route.uses_local_copies) places.push_back(std::make_unique<CheckpointPlace>(*path, runtime));
      continue;
    }
    add_store(given);
  }
  for (const std::shared_ptr<Store>& store : route.stores) {
    const Repository mirror(store, runtime);
    add_store(mirror);
    if (const std::optional<Repository> its_origin = mirror.open_relative(origin.location))
      add_store(*its_origin);
  }
  if (on_hub) {
    places.push_back(std::make_unique<HubPlace>(borrower, on_hub->repository, origin.commit));
  } else {
    places.push_back(std::make_unique<StorePlace>(borrower, std::nullopt));
  }
  return places;
}

}  // namespace pulsepack
