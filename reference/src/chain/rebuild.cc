#include "chain/rebuild.h"

#include <utility>

#include "base/error_policy.h"
#include "chain/path_search.h"
#include "pipeline/replay.h"
#include "pipeline/way_back.h"

namespace pulsepack {
namespace {

Path plan_rebuild(PathSearch& paths, RebuildRequest& request) {
  Path cheapest =
      paths.plan({request.target, request.current ? std::optional(request.current->serial) : std::nullopt});
  const std::optional<Serial> waypoint = std::exchange(request.waypoint, std::nullopt);
  if (!waypoint) return cheapest;
  std::optional<Path> path = paths.find({*waypoint});
  const std::optional<Path> rest = paths.find({request.target, waypoint, false});
  if (!path || !rest) return cheapest;
  path->hops.insert(path->hops.end(), rest->hops.begin(), rest->hops.end());
  return *path;
}

void replay_and_verify(const Repository& repository, const Path& path, const RebuildRequest& request,
                       const std::vector<const LocalBlocks*>& local, WayBackWriter* way_back,
                       Workers& workers) {
  const StepContents& contents = *request.contents;
  const Layout& layout = *contents.layout;
  ReplayInput input = replay_input(path.hops, layout, request.items);
  if (request.placement != nullptr) {
    input.spans = request.placement->spans;
    input.block_count = request.placement->block_count;
  }
  if (request.only_blocks != nullptr) input.spans = *request.only_blocks;
  input.start = path.starts_with_anchor() ? nullptr : request.current.value().checkpoint;
  input.local = local;
  if (way_back != nullptr && way_back->is_writing())
    input.on_changed = std::bind_front(&WayBackWriter::add, way_back);
  input.needs_only_changes = request.pass.needs_only_changes() && !input.on_changed;
  Replay replay(repository, input, workers.runtime());
  const BlockSet blocks = request.only_blocks != nullptr ? BlockSet(layout, *request.only_blocks)
                                                         : BlockSet(layout, request.items);
  DigestTable found = run_pass(blocks, replay, workers, request.pass);
  const std::optional<std::size_t> wrong = first_wrong_item(contents, found, request.pass.hashing.value());
  if (!wrong && request.found != nullptr) *request.found = std::move(found);
  if (!wrong) return;
  if (input.start == nullptr && local.empty()) fail_wrong_path(path.hops, contents, *wrong);
  throw Error(ErrorClass::wrong_base, describe_mismatch(contents, *wrong));
}

}  // namespace

Path rebuild_step(const ChainView& view, RebuildRequest request, Workers& workers) {
  request.pass.scheme = request.contents->scheme();
  PathSearch paths(view, workers.runtime());
  return paths.retry([&] {
    while (true) {
      Path path = plan_rebuild(paths, request);
      const bool from_current = !path.starts_with_anchor();
      if (request.before_try) request.before_try();
      std::vector<const LocalBlocks*> local;
      if (request.find_local_blocks) local = request.find_local_blocks(from_current);
      std::unique_ptr<WayBackWriter> way_back;
      if (request.way_back_in && view.chain().origin && (from_current || path.borrows()))
        way_back =
            std::make_unique<WayBackWriter>(*request.way_back_in, *request.contents->layout, path.borrows());
      try {
        replay_and_verify(view.repository(), path, request, local, way_back.get(), workers);
        if (way_back) {
          way_back->finish();
        } else if (request.way_back_in) {
          forget_way_back(*request.way_back_in);
        }
        return path;
      } catch (const Error& error) {
        if (error.error_class() != ErrorClass::wrong_base || (!from_current && local.empty())) throw;
        fall_back(Supplier::local_base, error, workers.runtime(), "rebuilding from the store");
        if (from_current) {
          // The intact blocks of the current step are of use only on a path that goes through it.
          request.waypoint = std::exchange(request.current, std::nullopt).value().serial;
        } else {
          request.find_local_blocks = nullptr;
        }
      }
    }
  });
}

}  // namespace pulsepack
