#include "chain/rebuild.h"

#include <utility>

#include "base/fail.h"
#include "transfer/replay.h"

namespace pulsepack {
namespace {

std::optional<Path> plan_through(const ChainView& view, const PathRequest& request, Serial waypoint) {
  std::optional<Path> path = plan_path(view, {.target = waypoint, .avoided = request.avoided});
  const std::optional<Path> rest = plan_path(view, {request.target, waypoint, false, request.avoided});
  if (!path || !rest) return std::nullopt;
  path->hops.insert(path->hops.end(), rest->hops.begin(), rest->hops.end());
  return path;
}

void replay_and_verify(Store& store, const Path& path, const RebuildRequest& request,
                       const std::vector<const LocalBlocks*>& local, Workers& workers) {
  const StepContents& contents = *request.contents;
  const Layout& layout = *contents.layout;
  Checkpoint* start = path.starts_with_anchor() ? nullptr : request.held->checkpoint;
  Replay replay(store,
                {path.hops,
                 &layout,
                 identity_spans(layout, request.items),
                 layout.block_count(),
                 start,
                 local,
                 {},
                 request.pass.changes_will_do()},
                workers.runtime());
  const std::vector<ItemDigest> found = visit_blocks(layout, request.items, replay, workers, request.pass);
  const std::optional<std::size_t> wrong =
      first_wrong_item(contents, request.items, found, request.pass.hashing);
  if (!wrong) return;
  const std::string message = fmt::format("{} does not match the manifest of step {}",
                                          layout.describe(*wrong), number_of(contents.manifest.step));
  if (start != nullptr || !local.empty()) throw Error(ErrorClass::wrong_base, message);
  // Nothing says which edge is at fault. Every other path has to differ from this one somewhere.
  const std::string& key = path.hops.back().root.key;
  throw EdgeError(Error(ErrorClass::mismatch, message, key), key);
}

}  // namespace

Path rebuild_step(const ChainView& view, RebuildRequest request, Workers& workers) {
  PathRequest plan{.target = request.target};
  if (request.held) plan.held = request.held->serial;
  std::optional<Error> first_error;
  std::string detour;
  while (true) {
    std::optional<Path> path;
    if (request.waypoint) path = plan_through(view, plan, *std::exchange(request.waypoint, std::nullopt));
    if (!path) path = plan_path(view, plan);
    if (!path) {
      throw Error(first_error.value().error_class(),
                  fmt::format("{}; no other anchor or delta leads to step {}, so see `pulsepack verify` and "
                              "`pulsepack repair`",
                              first_error->what(), number_of(request.contents->manifest.step)),
                  first_error->object());
    }
    if (!detour.empty()) notify(workers.runtime(), detour);
    const bool from_held = !path->starts_with_anchor();
    if (request.before_try) request.before_try();
    std::vector<const LocalBlocks*> local;
    if (request.offer_local) local = request.offer_local(from_held);
    try {
      replay_and_verify(view.store(), *path, request, local, workers);
      return *path;
    } catch (const EdgeError& error) {
      if (!first_error) first_error = error;
      plan.avoided.insert(error.edge());
      detour = fmt::format("{}; taking another path", error.what());
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::wrong_base || (!from_held && local.empty())) throw;
      if (from_held) {
        // What is left of the held step matches only on a path that goes through it.
        request.waypoint = std::exchange(plan.held, std::nullopt);
      } else {
        request.offer_local = nullptr;
      }
      detour = fmt::format("{}; rebuilding from the store", error.what());
    }
  }
}

}  // namespace pulsepack
