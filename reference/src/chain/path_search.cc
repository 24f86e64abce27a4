#include "chain/path_search.h"

#include "base/fail.h"

namespace pulsepack {

std::optional<Path> PathSearch::find(PathRequest request) const {
  request.avoided = avoided_;
  request.pending = pending_;
  return plan_path(view_, request);
}

Path PathSearch::plan(const PathRequest& request) {
  std::optional<Path> path = find(request);
  if (!path) {
    const Error& cause = first_error_.value();
    throw Error(cause.error_class(),
                fmt::format("{}; no other anchor or delta leads to step {}, so see `pulsepack verify` and "
                            "`pulsepack repair`",
                            cause.what(), number_of(view_.find_serial(request.target).value().step)),
                cause.object());
  }
  for (const std::optional<std::string>& cause : {std::exchange(fallback_, std::nullopt), path->bad_page}) {
    if (cause) notify(runtime_, fmt::format("{}; taking another path", *cause));
  }
  return std::move(*path);
}

}  // namespace pulsepack
