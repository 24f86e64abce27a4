#include "pipeline/replay_plan.h"

#include <algorithm>

#include "base/error_policy.h"
#include "base/fail.h"
#include "pipeline/origin_blocks.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kEdgeCacheSize = 48 * kMiB;

// A block whose first bytes have not been found yet. `position` is its number in the step that the backward
// walk has reached.
struct OpenBlock {
  std::uint64_t position = 0;
  std::size_t recipe = 0;
  bool coded = false;     // by the current hop
  bool finished = false;  // it has found its start
};

std::span<OpenBlock> open_between(std::vector<OpenBlock>& open, std::uint64_t first, std::uint64_t last) {
  const auto begin = std::ranges::lower_bound(open, first, {}, &OpenBlock::position);
  return {begin, std::ranges::upper_bound(begin, open.end(), last, {}, &OpenBlock::position)};
}

}  // namespace

void with_edge_context(const Hop& hop, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (!can_replace(Supplier::store, error)) throw;
    const std::string& key = hop.root.key;
    throw EdgeError(blamed_on(key, error), key);
  }
}

void fail_wrong_path(std::span<const Hop> path, const StepContents& contents, std::size_t item) {
  const std::string& key = path.back().root.key;
  throw EdgeError(Error(ErrorClass::mismatch, describe_mismatch(contents, item), key), key);
}

struct ReplayPlanner::Walk {
  std::uint64_t first;
  ChunkFetcher& fetcher;
  std::vector<BlockRecipe> recipes;
  std::vector<OpenBlock> open;
};

ReplayPlanner::ReplayPlanner(const Repository& repository, const ReplayInput& input, const Runtime& runtime)
    : repository_(repository),
      input_(input),
      runtime_(runtime),
      downloads_(repository.parallelism()),
      edges_(input.path.size()) {}

std::vector<BlockRecipe> ReplayPlanner::plan(std::uint64_t first, std::uint64_t count,
                                             ChunkFetcher& fetcher) {
  Walk walk{first, fetcher, std::vector<BlockRecipe>(count)};
  for (std::size_t i = 0; i < count; ++i) {
    if (const auto position = base_block_of(input_.spans, first + i)) walk.open.push_back({*position, i});
  }
  std::uint64_t block_count = input_.block_count;
  for (auto hop = static_cast<std::uint32_t>(input_.path.size()); hop-- > 0 && !walk.open.empty();) {
    with_edge_context(input_.path[hop], [&] {
      const std::shared_ptr<const Edge> edge = edge_at(hop);
      if (edge->block_count != block_count) {
        fail(ErrorClass::malformed, "it builds {} blocks for a step that has {}", edge->block_count,
             block_count);
      }
      walk_back(walk, hop, *edge);
      block_count = edge->base_block_count;
    });
  }
  if (!walk.open.empty()) start_from_current_step(walk, block_count);
  return std::move(walk.recipes);
}

std::shared_ptr<const Edge> ReplayPlanner::edge_at(std::size_t hop) {
  if (hop + 1 == edges_.size() && input_.last_edge) edges_[hop].edge = input_.last_edge;
  if (!edges_[hop].edge) edges_[hop].edge = repository_.cached_edge(input_.path[hop]);
  if (!edges_[hop].edge && !edges_[hop].error) {
    // Prefetch the roots of earlier hops. An error in one is thrown only if that hop turns out to be needed.
    downloads_.for_each(std::min<std::size_t>(downloads_.size(), hop + 1), [&](unsigned, std::uint64_t back) {
      LoadedEdge& loaded = edges_[hop - back];
      try {
        if (!loaded.edge) loaded = {repository_.shared_edge(input_.path[hop - back])};
      } catch (const Error&) {
        loaded.error = std::current_exception();
      }
    });
  }
  LoadedEdge& loaded = edges_[hop];
  if (loaded.error) std::rethrow_exception(loaded.error);
  // Every window's walk starts at the newest hop, so the cache keeps the newest roots.
  cached_size_ = (hop + 1 == edges_.size() ? 0 : cached_size_) + input_.path[hop].root.size;
  return cached_size_ <= kEdgeCacheSize ? loaded.edge : std::move(loaded.edge);
}

void ReplayPlanner::walk_back(Walk& walk, std::uint32_t hop, const Edge& edge) {
  std::ranges::sort(walk.open, {}, &OpenBlock::position);
  std::vector<std::size_t> packs;
  for (std::size_t i = 0; i < edge.packs.size(); ++i) {
    if (!open_between(walk.open, edge.packs[i].first_block, edge.packs[i].last_block).empty())
      packs.push_back(i);
  }
  // A single pack is one request. Several packs are split into smaller requests, to keep many connections
  // busy within the budget. These still hold sixteen dense blocks of BF16, which are hashed in lanes.
  const std::uint64_t share = 64 * kMiB / input_.path.size();
  const std::uint64_t largest_request = edge.packs.size() == 1 ? share : std::min(share, 11 * kMiB);
  std::vector<std::shared_ptr<const PlacedIndex>> indexes(downloads_.window());
  downloads_.for_each_ordered(
      packs.size(),
      [&](unsigned, std::uint64_t i) {
        indexes[i % indexes.size()] = repository_.shared_index(input_.path[hop], edge, packs[i]);
      },
      [&](std::uint64_t i) {
        take_from_pack(walk, hop, edge.packs[packs[i]], *indexes[i % indexes.size()], largest_request);
      });

  if (edge.loan) start_from_origin(walk, *edge.loan);
  std::erase_if(walk.open, [](const OpenBlock& block) { return block.finished; });
  for (OpenBlock& block : walk.open) {
    const std::optional<std::uint64_t> base = base_block_of(edge.spans, block.position);
    if (!base) fail(ErrorClass::malformed, "block {} needs a base and has none", block.position);
    block = {*base, block.recipe};
  }
}

void ReplayPlanner::take_from_pack(Walk& walk, std::uint32_t hop, const Pack& pack, const PlacedIndex& placed,
                                   std::uint64_t largest_request) {
  for (std::size_t i = 0; i < placed.places.size(); ++i) {
    const ChunkPlace& place = placed.places[i];
    std::optional<std::uint32_t> chunk;
    auto offset = static_cast<std::uint32_t>(place.first_payload);
    const CodedBlock* coded = place.blocks.data();
    for (OpenBlock& block : open_between(walk.open, coded->block, place.blocks.back().block)) {
      for (; coded->block < block.position; ++coded) offset += coded->payload_size;
      if (coded->block != block.position) continue;
      if (block.coded) fail(ErrorClass::malformed, "block {} is in two packs", coded->block);
      block.coded = true;
      block.finished = start_locally(walk, block.recipe, coded->result_checksum);
      if (block.finished) continue;
      if (!chunk)
        chunk = walk.fetcher.add_chunk(pack.key, {place.offset, place.size}, placed.index.chunks[i].sha256,
                                       largest_request);
      walk.fetcher.add_use(*chunk, walk.first + block.recipe);
      walk.recipes[block.recipe].changes.push_back({*coded, hop, *chunk, offset});
      block.finished =
          !needs_base(coded->encoding) || start_locally(walk, block.recipe, coded->base_checksum);
    }
  }
}

void ReplayPlanner::start_from_origin(Walk& walk, const Loan& loan) const {
  std::vector<BorrowedBlock> wanted;
  for (OpenBlock& block : walk.open) {
    const BorrowedBlock* borrowed = block.finished ? nullptr : loan.find(block.position);
    if (borrowed == nullptr) continue;
    const std::uint64_t number = walk.first + block.recipe;
    if (borrowed->size != input_.layout->place_of(number).size)
      fail(ErrorClass::malformed, "block {} borrows one of another size", block.position);
    block.finished = true;
    if (start_locally(walk, block.recipe, borrowed->checksum)) continue;
    wanted.emplace_back(*borrowed).block = static_cast<std::uint32_t>(number);
  }
  std::ranges::sort(wanted, {}, &BorrowedBlock::block);
  const auto origin =
      std::make_shared<OriginBlocks>(repository_, loan.of(wanted), *input_.layout, runtime_, input_.local);
  for (const BorrowedBlock& borrowed : wanted) {
    BlockRecipe& recipe = walk.recipes[borrowed.block - walk.first];
    recipe.origin = origin;
    recipe.source = origin.get();
    recipe.source_block = borrowed.block;
  }
}

bool ReplayPlanner::start_locally(Walk& walk, std::size_t recipe, std::uint64_t checksum) const {
  const std::uint64_t block = walk.first + recipe;
  const auto found = std::ranges::find_if(
      input_.local, [&](const LocalBlocks* local) { return local->has(block, checksum); });
  if (found == input_.local.end()) return false;
  walk.recipes[recipe].source = (*found)->source;
  walk.recipes[recipe].source_block = block;
  walk.recipes[recipe].source_checksum = checksum;
  return true;
}

void ReplayPlanner::start_from_current_step(Walk& walk, std::uint64_t base_block_count) const {
  const Layout& held = input_.start->layout();
  for (const OpenBlock& block : walk.open) {
    if (base_block_count != held.block_count() ||
        held.place_of(block.position).size != input_.layout->place_of(walk.first + block.recipe).size) {
      fail(ErrorClass::wrong_base, "the blocks of the local step are not those that the delta builds on");
    }
    walk.recipes[block.recipe].source = input_.start;
    walk.recipes[block.recipe].source_block = block.position;
  }
}

}  // namespace pulsepack
