// Works out, from indexes alone, where each block starts and which payloads take it to the target.
#pragma once

#include "pipeline/chunk_fetcher.h"
#include "pipeline/local_blocks.h"
#include "pipeline/step_contents.h"
#include "pulsepack/error.h"
#include "repository/repository.h"

namespace pulsepack {

// A failure that another path may avoid.
class EdgeError : public Error {
 public:
  EdgeError(const Error& cause, std::string edge) : Error(cause), edge_(std::move(edge)) {}
  // The key of the root of the anchor or delta.
  const std::string& edge() const { return edge_; }

 private:
  std::string edge_;
};

// Runs `action`, and rethrows the errors that are the hop's fault as EdgeError.
void with_edge_context(const Hop& hop, const std::function<void()>& action);

// For a path whose blocks pass their checksums, and still give a wrong item. Nothing says which edge is at
// fault, so this blames the last: any other path must then differ from this one.
[[noreturn]] void fail_wrong_path(std::span<const Hop> path, const StepContents& contents, std::size_t item);

struct ReplayInput {
  std::vector<Hop> path;  // oldest first
  // The blocks to produce are those of `layout` that `spans` covers. The spans map them to the blocks of the
  // step that the path ends at, which has `block_count`.
  const Layout* layout = nullptr;
  Spans spans;
  std::uint64_t block_count = 0;
  Checkpoint* start = nullptr;  // the step that the path starts at, unless it starts with an anchor
  std::vector<const LocalBlocks*> local;
  FetchBudget budget;
  bool needs_only_changes = false;        // a block that has `from_current` may then come without its bytes
  std::shared_ptr<const Edge> last_edge;  // the root of the path's last hop, if the caller has it
  // Gets each block that was changed from a local or a borrowed one, before and after. Needs all the bytes.
  std::function<void(std::uint64_t block, ByteView before, ByteView after)> on_changed;
};

// For the chosen items of the step that the path ends at.
inline ReplayInput replay_input(std::vector<Hop> path, const Layout& layout, const ItemSet& items) {
  return {std::move(path), &layout, identity_spans(layout, items), layout.block_count()};
}

struct BlockRecipe {
  struct Change {
    CodedBlock coded;
    std::uint32_t hop = 0;
    std::uint32_t chunk = 0;
    std::uint32_t offset = 0;  // in the chunk
  };

  // Where the first bytes come from. Null if the oldest change needs no base.
  BlockSource* source = nullptr;
  std::uint64_t source_block = 0;
  std::optional<std::uint64_t> source_checksum;  // known for local blocks
  std::shared_ptr<BlockSource> origin;           // owns `source` for a borrowed block, which it checks itself
  std::vector<Change> changes;                   // newest first
};

// Not thread-safe.
class ReplayPlanner {
 public:
  ReplayPlanner(const Repository& repository, const ReplayInput& input, const Runtime& runtime);

  // A recipe for each of `count` blocks from `first`, empty for those not wanted. Declares what they need
  // to `fetcher`, in which the slot of a block is its number.
  std::vector<BlockRecipe> plan(std::uint64_t first, std::uint64_t count, ChunkFetcher& fetcher);

 private:
  struct Walk;
  struct LoadedEdge {
    std::shared_ptr<const Edge> edge;
    std::exception_ptr error;
  };

  std::shared_ptr<const Edge> edge_at(std::size_t hop);
  void walk_back(Walk& walk, std::uint32_t hop, const Edge& edge);
  void take_from_pack(Walk& walk, std::uint32_t hop, const Pack& pack, const PlacedIndex& placed,
                      std::uint64_t largest_request);
  void start_from_origin(Walk& walk, const Loan& loan) const;
  bool start_locally(Walk& walk, std::size_t recipe, std::uint64_t checksum) const;
  void start_from_current_step(Walk& walk, std::uint64_t base_block_count) const;

  Repository repository_;
  const ReplayInput& input_;
  const Runtime& runtime_;
  ThreadPool downloads_;
  std::vector<LoadedEdge> edges_;
  std::uint64_t cached_size_ = 0;
};

}  // namespace pulsepack
