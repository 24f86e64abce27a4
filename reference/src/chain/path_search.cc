#include "chain/path_search.h"

#include <algorithm>

#include "base/error_policy.h"
#include "base/fail.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// Only a notice depends on the answer, so the chain needs no trusted key, and a failure counts as no.
bool has_newer_chain(const ChainView& view, const std::function<bool(const ChainView&)>& fits) {
  try {
    const ChainView now = ChainView::load(view.repository(), std::nullopt);
    return now.chain().generation > view.chain().generation && fits(now);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool PathSearch::was_pruned(const EdgeError& error) const {
  const auto has_edge = [&](const StepRecord& record) {
    return std::ranges::any_of(record.edges,
                               [&](const EdgeRecord& edge) { return edge.root.key == error.edge(); });
  };
  return error.allows(Recovery::reload) &&
         has_newer_chain(view_, [&](const ChainView& now) { return !now.search(has_edge); });
}

std::optional<Path> PathSearch::find(PathRequest request) const {
  request.avoided = avoided_;
  request.pending = pending_;
  request.known = &known_;
  return plan_path(view_, request);
}

Path PathSearch::plan(const PathRequest& request) {
  std::optional<Path> path = find(request);
  if (!path) {
    const Error& cause = first_error_.value();
    fail_because(cause, {Advice::verify_and_repair}, "{}; no other anchor or delta leads to step {}",
                 cause.what(), number_of(view_.find_serial(request.target).value().step));
  }
  // A commit deletes the chain pages that it replaces.
  if (path->bad_page && has_newer_chain(view_, [&](const ChainView& now) {
        return now.chain().records.pages != view_.chain().records.pages;
      }))
    path->bad_page.reset();
  for (const std::optional<std::string>& cause : {std::exchange(fallback_, std::nullopt), path->bad_page}) {
    if (cause) notify(runtime_, NoticeKind::fallback, fmt::format("{}; taking another path", *cause));
  }
  return std::move(*path);
}

}  // namespace pulsepack
