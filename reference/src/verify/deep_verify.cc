// The deep part of an audit, which decodes every edge.
#include <algorithm>
#include <deque>
#include <future>
#include <set>
#include <utility>

#include "base/fail.h"
#include "pipeline/apply_block.h"
#include "pipeline/replay.h"
#include "pipeline/step_contents.h"
#include "verify/audit.h"
#include "verify/scratch_blocks.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kLargestPrefetchedEdge = 4 * kMiB;
constexpr unsigned kMostPackDownloads = 4;

struct EdgeCheck {
  AuditedStep* step = nullptr;
  std::size_t edge = 0;
  bool keeps_result = false;  // in scratch space, because later edges build on it
  bool is_last_of_base = false;

  const EdgeRecord& record() const { return step->record.edges[edge]; }
  // All edges from one base are decoded together, so that the base can then be freed.
  auto sort_key() const {
    return std::tuple(record().is_anchor() ? step->record.serial : record().base, !record().is_anchor(),
                      keeps_result);
  }
};

std::vector<EdgeCheck> plan_edge_checks(StepGraph& graph) {
  std::vector<EdgeCheck> checks;
  std::set<Serial> bases;
  for (auto step = graph.steps.rbegin(); step != graph.steps.rend(); ++step) {
    const auto first = std::ssize(checks);
    for (std::size_t i = 0; i < step->edges.size(); ++i) {
      if (step->edges[i] != EdgeHealth::intact) continue;
      checks.push_back({&*step, i});
      bases.insert(checks.back().record().base);
    }
    const auto latest =
        std::ranges::max_element(checks.begin() + first, checks.end(), {}, &EdgeCheck::sort_key);
    if (latest != checks.end()) latest->keeps_result = bases.contains(step->record.serial);
  }
  std::ranges::stable_sort(checks, {}, &EdgeCheck::sort_key);
  for (auto check = checks.rbegin(); check != checks.rend(); ++check)
    check->is_last_of_base = bases.erase(check->record().base) != 0;
  return checks;
}

struct LoadedPack {
  std::optional<PackIndex> index;
  SalvagedPack content;
  bool is_intact = false;
};

struct LoadedEdge {
  std::optional<StepContents> contents;
  std::optional<Edge> edge;
  std::vector<LoadedPack> packs;  // all of a small edge, and none of a large one
};

void forget_blocks(StepBlocks& blocks, std::uint64_t first, std::uint64_t count) {
  blocks.erase(blocks.lower_bound(first), blocks.lower_bound(first + count));
}

std::optional<ItemDigest> digest_in(const StepBlocks& blocks, const Item& item) {
  return digest_of_item(item, [&](std::uint64_t number) {
    const auto known = blocks.find(number);
    return known != blocks.end() ? known->second.get() : nullptr;
  });
}

bool needs_bytes(const EdgeCheck& check, const Layout& layout, std::uint64_t block) {
  return check.keeps_result || !layout.files()[layout.place_of(block).file].segments.empty();
}

class DeepVerifier {
 public:
  DeepVerifier(const ChainView& view, StepGraph& graph, FaultLog& faults, const Runtime& runtime)
      : repository_(view.repository()),
        run_(view.identity().run),
        graph_(graph),
        faults_(faults),
        workers_(runtime),
        scratch_(scratch_dir(runtime)) {}

  void run() {
    const std::vector<EdgeCheck> checks = plan_edge_checks(graph_);
    std::uint64_t total_size = 0;
    for (const EdgeCheck& check : checks) total_size += check.record().total_size;
    meter_.emplace(workers_.runtime(), "verifying", total_size);
    ThreadPool downloads(std::min(repository_.parallelism(), kMostPackDownloads));
    std::vector<LoadedEdge> slots(downloads.window());
    std::vector<std::optional<StepContents>> known(downloads.size());
    downloads.for_each_ordered(
        checks.size(),
        [&](unsigned worker, std::uint64_t i) { slots[i % slots.size()] = load(checks[i], known[worker]); },
        [&](std::uint64_t i) { verify_edge(checks[i], std::exchange(slots[i % slots.size()], {})); });
    // Not before now, because the downloads look at the facts.
    for (AuditedStep* step : misstated_) step->facts.reset();
  }

 private:
  LoadedEdge load(const EdgeCheck& check, std::optional<StepContents>& known) {
    LoadedEdge loaded;
    const StepRecord& step = check.step->record;
    const EdgeRecord& record = check.record();
    faults_.passes(step.manifest.key, [&] {
      if (!check.step->facts) return;
      loaded.contents = fetch_contents(repository_, run_, step, known ? &*known : nullptr);
      known = loaded.contents;
    });
    if (!faults_.passes(record.root.key, [&] { loaded.edge = fetch_edge_root(repository_, record); }))
      return loaded;
    std::uint64_t size = 0;
    for (const Pack& pack : loaded.edge->packs) size += pack.size + pack.index.size();
    if (size > kLargestPrefetchedEdge) return loaded;
    for (const Pack& pack : loaded.edge->packs) loaded.packs.push_back(load_pack(pack, record.root.key));
    return loaded;
  }

  LoadedPack load_pack(const Pack& pack, const std::string& edge_key) {
    LoadedPack loaded;
    const auto fetch_index = [&] { loaded.index = repository_.fetch_pack_index(pack, edge_key); };
    if (pack.index.stored) {
      faults_.passes(named_object(*pack.index.stored, ObjectKind::pack_index), fetch_index);
    } else {
      faults_.passes(edge_key, fetch_index);
    }
    if (!loaded.index) return loaded;
    loaded.is_intact = faults_.passes(named_object(pack, edge_key), [&] {
      loaded.content = {repository_.fetch_pack(pack, *loaded.index),
                        std::vector(loaded.index->chunks.size(), true)};
    });
    // Keep the intact chunks, since later steps may not depend on the damaged ones.
    if (!loaded.is_intact) salvage_chunks(repository_, pack, *loaded.index, loaded.content);
    return loaded;
  }

  void verify_edge(const EdgeCheck& check, LoadedEdge loaded) {
    const EdgeRecord& record = check.record();
    EdgeHealth& health = check.step->edges[check.edge];
    graph_.settle(record.base);
    const Layout* layout = loaded.contents ? loaded.contents->layout.get() : nullptr;
    StepBlocks blocks;
    if (loaded.edge && layout != nullptr) blocks = map_base(bases_[record.base], *loaded.edge, *layout);
    if (check.is_last_of_base) bases_.erase(record.base);
    if (!loaded.edge) {
      health = EdgeHealth::unusable;
      return;
    }
    if (!apply_packs(check, loaded, layout, blocks)) health = EdgeHealth::damaged;
    meter_->advance(record.root.size);
    if (layout == nullptr) return;

    const StepContents& contents = *loaded.contents;
    const ItemSet kept = kept_items(*layout, check.step->record);
    std::optional<std::size_t> bad_item = forget_wrong_items(contents, kept, blocks);
    if (bad_item && health == EdgeHealth::intact) {
      health = graph_.has_path(record.base) ? replay_as_reader(check, contents, kept, blocks)
                                            : EdgeHealth::blocked;
      if (health == EdgeHealth::intact) bad_item.reset();
    }
    verify_plain_hashes(*check.step, contents, kept, blocks);
    if (!bad_item) check.step->was_rebuilt = true;
    if (health == EdgeHealth::intact) health = EdgeHealth::verified;
    if (check.keeps_result) bases_[check.step->record.serial] = std::move(blocks);
  }

  // Plain hashes cannot be joined from those of blocks, so these files are read from scratch space. A file
  // that has not changed is read once.
  void verify_plain_hashes(AuditedStep& step, const StepContents& contents, const ItemSet& kept,
                           const StepBlocks& blocks) {
    const Layout& layout = *contents.layout;
    if (!layout.has_segments()) return;
    ItemSet items(kept.size());
    std::set<std::pair<Digest, Digest>> claims;
    for (std::size_t file = 0; file < layout.files().size(); ++file) {
      const std::size_t i = layout.item_of_file(file);
      const std::pair claim(contents.items[i].hash, layout.files()[file].plain_hash);
      items[i] = kept[i] && !layout.files()[file].segments.empty() && !true_claims_.contains(claim) &&
                 digest_in(blocks, layout.items()[i]).has_value();
      if (items[i]) claims.insert(claim);
    }
    if (claims.empty()) return;
    ScratchSource source(scratch_, blocks);
    const DigestTable found =
        run_pass({layout, items}, source, workers_, {.activity = "hashing", .scheme = contents.scheme()});
    if (faults_.passes(contents.ref.key, [&] { check_plain_hashes(contents, found); })) {
      true_claims_.merge(claims);
    } else {
      misstated_.push_back(&step);
    }
  }

  static StepBlocks map_base(const StepBlocks& base, const Edge& edge, const Layout& layout) {
    StepBlocks blocks;
    for (const Span& span : edge.spans) {
      const auto end = base.lower_bound(span.base_first + span.count);
      for (auto known = base.lower_bound(span.base_first); known != end; ++known) {
        const std::uint64_t number = span.first + (known->first - span.base_first);
        if (known->second && known->second->size == layout.place_of(number).size)
          blocks.emplace_hint(blocks.end(), number, known->second);
      }
    }
    return blocks;
  }

  // Without a layout the packs can only be hashed. False if one is at fault.
  bool apply_packs(const EdgeCheck& check, LoadedEdge& loaded, const Layout* layout, StepBlocks& blocks) {
    const std::vector<Pack>& packs = loaded.edge->packs;
    std::deque<std::future<LoadedPack>> downloads;
    std::vector<bool> is_coded(layout != nullptr ? layout->block_count() : 0);
    bool is_good = true;
    for (std::size_t i = 0; i < packs.size(); ++i) {
      while (loaded.packs.empty() && downloads.size() < kMostPackDownloads &&
             i + downloads.size() < packs.size()) {
        downloads.push_back(std::async(std::launch::async, &DeepVerifier::load_pack, this,
                                       std::cref(packs[i + downloads.size()]), check.record().root.key));
      }
      const LoadedPack pack = downloads.empty() ? std::move(loaded.packs[i]) : downloads.front().get();
      if (!downloads.empty()) downloads.pop_front();
      if (!pack.is_intact) is_good = false;
      if (layout != nullptr && !apply_pack(check, packs[i], pack, loaded.contents.value(), is_coded, blocks))
        is_good = false;
      meter_->advance(packs[i].size + (packs[i].index.stored ? packs[i].index.size() : 0));
    }
    return is_good;
  }

  bool apply_pack(const EdgeCheck& check, const Pack& pack, const LoadedPack& loaded,
                  const StepContents& contents, std::vector<bool>& is_coded, StepBlocks& blocks) {
    const Layout& layout = *contents.layout;
    if (!loaded.index) {
      forget_blocks(blocks, pack.first_block, pack.last_block - pack.first_block + 1);
      return false;
    }
    std::atomic<bool> is_good = true;
    std::vector<std::pair<const CodedBlock*, ByteView>> payloads;
    const std::vector<ChunkPlace> places = loaded.index->chunk_places();
    for (std::size_t chunk = 0; chunk < places.size(); ++chunk) {
      std::uint64_t offset = places[chunk].offset + places[chunk].first_payload;
      for (const CodedBlock& coded : places[chunk].blocks) {
        if (is_coded[coded.block]) {
          faults_.add(check.record().root.key, ErrorClass::malformed,
                      fmt::format("block {} is in two packs", coded.block));
          is_good = false;
        }
        if (loaded.content.good_chunks[chunk] && !is_coded[coded.block]) {
          payloads.emplace_back(&coded, ByteView(loaded.content.bytes).subspan(offset, coded.payload_size));
          blocks.try_emplace(coded.block);  // so that the threads below insert nothing
        } else {
          blocks[coded.block] = nullptr;
        }
        is_coded[coded.block] = true;
        offset += coded.payload_size;
      }
    }
    workers_.pool().for_each(payloads.size(), [&](unsigned worker, std::uint64_t i) {
      const CodedBlock& coded = *payloads[i].first;
      const auto base = std::exchange(blocks.at(coded.block), nullptr);
      const MutableByteView bytes = workers_.scratch(worker, layout.place_of(coded.block).size);
      if (needs_base(coded.encoding)) {
        if (!base || base->checksum != coded.base_checksum) return;
        scratch_.read(*base, bytes);
      }
      Xxh3 sums;
      if (faults_.passes(pack.key,
                         [&] { sums = apply_coded_block(coded, payloads[i].second, bytes, bytes).sums; })) {
        blocks.at(coded.block) =
            scratch_.add(bytes, sums, contents.scheme(), needs_bytes(check, layout, coded.block));
      } else {
        is_good = false;
      }
    });
    return is_good;
  }

  // Returns the first kept item that is wrong or not known.
  static std::optional<std::size_t> forget_wrong_items(const StepContents& contents, const ItemSet& kept,
                                                       StepBlocks& blocks) {
    std::optional<std::size_t> first;
    for (std::size_t i = 0; i < kept.size(); ++i) {
      const Item& item = contents.layout->items()[i];
      const std::optional<ItemDigest> digest = digest_in(blocks, item);
      if (digest == contents.items[i]) continue;
      if (digest) forget_blocks(blocks, item.first_block, item.block_count);
      if (kept[i] && !first) first = i;
    }
    return first;
  }

  // Replays the whole path, as a restore would. Used if the edge's base is not in scratch space, and to
  // confirm that an edge is wrong.
  EdgeHealth replay_as_reader(const EdgeCheck& check, const StepContents& contents, const ItemSet& kept,
                              StepBlocks& blocks) {
    const std::string& key = check.record().root.key;
    const Layout& layout = *contents.layout;
    std::vector<Hop> path = graph_.path_to(check.record().base);
    path.push_back(graph_.hop(*check.step, check.record()));
    std::mutex mutex;
    const auto keep = [&](const Block& visited) {
      auto block = scratch_.add(visited.bytes, visited.sums(), contents.scheme(),
                                needs_bytes(check, layout, visited.number));
      const std::scoped_lock lock(mutex);
      blocks[visited.number] = std::move(block);
    };
    try {
      Replay replay(repository_, replay_input(path, layout, kept), workers_.runtime());
      run_pass({layout, kept}, replay, workers_, {"rebuilding", Verification::checksum, keep});
    } catch (const EdgeError& error) {
      faults_.passes(key, [&] { throw Error(error); });
      return error.edge() == key ? EdgeHealth::damaged : EdgeHealth::blocked;
    }
    const std::optional<std::size_t> wrong = forget_wrong_items(contents, kept, blocks);
    if (!wrong) return EdgeHealth::intact;
    faults_.add(key, ErrorClass::mismatch, describe_mismatch(contents, *wrong));
    return EdgeHealth::damaged;
  }

  Repository repository_;
  RunId run_;
  StepGraph& graph_;
  FaultLog& faults_;
  Workers workers_;
  std::optional<ProgressMeter> meter_;
  ScratchBlocks scratch_;
  std::map<Serial, StepBlocks> bases_;
  std::set<std::pair<Digest, Digest>> true_claims_;  // the hash of an item, and its plain hash
  std::vector<AuditedStep*> misstated_;
};

}  // namespace

void deep_verify(const ChainView& view, StepGraph& graph, FaultLog& faults, const Runtime& runtime) {
  DeepVerifier(view, graph, faults, runtime).run();
}

}  // namespace pulsepack
