#include "repository/planner.h"
#include "base/error_policy.h"

#include <algorithm>
#include <queue>

namespace pulsepack {
namespace {

// Requests have a cost too. An anchor's is higher, so that a delta wins where the two are about equal.
std::uint64_t cost_of(const EdgeRecord& edge, bool holds_origin) {
  constexpr std::uint64_t kLargest = std::uint64_t{1} << 48;
  return std::min(holds_origin ? edge.total_size : edge.fetch_size(), kLargest) +
         (edge.is_anchor() ? 8 * kKiB : kKiB);
}

// The cheapest known path from a serial to the target: its first edge, and its total cost.
struct Link {
  std::uint64_t cost = 0;
  EdgeRecord edge;
  Serial next = 0;
  // These are set once the search has reached this serial.
  Digest manifest;
  std::size_t edge_count = 0;
};

Path follow_links(const std::map<Serial, Link>& links, Serial start, Serial target,
                  const std::optional<Error>& page_error) {
  Path path;
  if (page_error) path.bad_page = page_error->what();
  for (Serial serial = start; serial != target; serial = links.at(serial).next) {
    const Link& link = links.at(serial);
    path.hops.push_back({link.edge.root, links.at(link.next).manifest,
                         serial == kNoBase ? std::nullopt : std::optional(link.manifest),
                         link.edge.fetch_size(), link.edge.borrows()});
  }
  return path;
}

// The start of a cheapest path is the cheapest path to each step on it.
void note_cheapest(const std::map<Serial, Link>& links, Serial target, KnownEdges& known) {
  for (Serial serial = kNoBase; serial != target; serial = links.at(serial).next) {
    const Link& link = links.at(serial);
    known[link.next] = {link.edge.root.key, links.at(link.next).edge_count};
  }
}

void keep_only_cheapest(const KnownEdges& known, StepRecord& record) {
  const auto cheapest = known.find(record.serial);
  if (cheapest == known.end() || cheapest->second.among != record.edges.size()) return;
  std::erase_if(record.edges, [&](const EdgeRecord& edge) { return edge.root.key != cheapest->second.root; });
}

}  // namespace

std::uint64_t Path::total_size() const {
  std::uint64_t size = 0;
  for (const Hop& hop : hops) size += hop.total_size;
  return size;
}

// Dijkstra's search, backwards from the target.
std::optional<Path> plan_path(const ChainView& view, const PathRequest& request) {
  using Entry = std::pair<std::uint64_t, Serial>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> frontier;
  std::map<Serial, Link> links{{request.target, Link{.edge = {.base = request.target}}}};
  frontier.emplace(0, request.target);
  std::optional<Error> page_error;
  KnownEdges* const known_edges = !request.current && request.may_use_anchor ? request.known : nullptr;
  while (!frontier.empty()) {
    const auto [cost, serial] = frontier.top();
    frontier.pop();
    if (cost > links.at(serial).cost) continue;
    if (serial == kNoBase) {
      if (known_edges != nullptr && !page_error) note_cheapest(links, request.target, *known_edges);
      return follow_links(links, serial, request.target, page_error);
    }
    StepRecord record;
    try {
      record = view.base_of(links.at(serial).edge);
    } catch (const Error& error) {
      // Another path may not need the damaged chain page.
      if (!error.allows(Recovery::rewrite)) throw;
      page_error = error;
      continue;
    }
    links.at(serial).manifest = record.manifest.sha256;
    if (serial == request.current) return follow_links(links, serial, request.target, page_error);
    if (request.pending != nullptr && request.pending->contains(serial))
      std::ranges::copy(request.pending->at(serial), std::back_inserter(record.edges));
    links.at(serial).edge_count = record.edges.size();
    if (known_edges != nullptr) keep_only_cheapest(*known_edges, record);
    for (const EdgeRecord& edge : record.edges) {
      if (request.avoided.contains(edge.root.key)) continue;
      if (!request.may_use_anchor && (edge.is_anchor() || edge.base < request.current)) continue;
      const std::uint64_t total = cost + std::min(cost_of(edge, request.holds_origin), UINT64_MAX - cost);
      const auto known = links.find(edge.base);
      if (known != links.end() && known->second.cost <= total) continue;
      links[edge.base] = {total, edge, serial};
      frontier.emplace(total, edge.base);
    }
  }
  if (page_error) throw Error(*page_error);
  return std::nullopt;
}

}  // namespace pulsepack
