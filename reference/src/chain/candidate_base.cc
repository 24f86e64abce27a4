#include "chain/candidate_base.h"

#include <set>

#include "base/error_policy.h"
#include "base/runtime.h"
#include "repository/planner.h"

namespace pulsepack {
namespace {

std::set<std::uint64_t> item_checksums(const Layout& layout, const LocalBlocks& local) {
  std::set<std::uint64_t> items;
  for (const Item& item : layout.items()) {
    if (const auto checksum = local.checksums.item_checksum(item)) items.insert(*checksum);
  }
  return items;
}

Spans cut_and_match(LocalCheckpoint& checkpoint, const Layout& target) {
  if (target.has_segments()) checkpoint.cut_as(checkpoint.files_with_segments());
  return match_blocks(checkpoint.layout(), all_items(checkpoint.layout()), target);
}

std::vector<StepRecord> likely_bases(const ChainView& view, Serial target, std::size_t most) {
  std::vector<StepRecord> records{view.find_serial(view.chain().records.bounds().first_serial).value()};
  view.search(
      [&](const StepRecord& record) {
        if (record.serial <= target) records.push_back(record);
        return records.size() > most;
      },
      [&](const ChainPageRef& ref) { return ref.bounds.first_serial <= target; });
  return records;
}

std::optional<StepContents> contents_if_intact(const ChainView& view, const StepRecord& record,
                                               const StepContents& known, const Runtime& runtime) {
  try {
    return fetch_contents(view.repository(), view.identity().run, record, &known);
  } catch (const Error& error) {
    fall_back(Supplier::store, error, runtime, "local weights are not compared with that step");
    return std::nullopt;
  }
}

}  // namespace

void search_likely_bases(const ChainView& view, const BaseSearch& search, const Runtime& runtime) {
  const std::vector<StepRecord> records = likely_bases(view, search.target, search.most_steps);
  ThreadPool downloads(view.repository().parallelism());
  // Batches grow, since one of the first steps is the usual match.
  std::size_t batch_size = 1;
  for (auto next = records.begin(); next != records.end();) {
    throw_if_cancelled(runtime);
    std::vector<std::pair<const StepRecord*, std::optional<StepContents>>> batch;
    for (; next != records.end() && batch.size() < batch_size; ++next) {
      if (!search.is_worth_fetching || search.is_worth_fetching(*next))
        batch.emplace_back(&*next, std::nullopt);
    }
    downloads.for_each(batch.size(), [&](unsigned, std::uint64_t i) {
      batch[i].second = contents_if_intact(view, *batch[i].first, *search.known, runtime);
    });
    for (const auto& [record, contents] : batch) {
      if (contents && search.stop_at(*record, *contents)) return;
    }
    batch_size = std::min<std::size_t>(2 * batch_size, downloads.size());
  }
}

std::optional<Waypoint> origin_waypoint(const ChainView& view, Serial target,
                                        std::span<const LocalBlocks* const> local) {
  const std::optional<Path> path =
      view.chain().origin ? plan_path(view, {.target = target, .holds_origin = true}) : std::nullopt;
  Loan loan;
  const auto fetch = [&] { loan = view.repository().shared_edge(path->hops.front())->loan.value_or(Loan{}); };
  if (!path || !path->borrows() || !is_readable(fetch)) return std::nullopt;
  std::set<std::uint64_t> held;
  for (const LocalBlocks* blocks : local) {
    for (const auto& [block, digest] : blocks->checksums.blocks()) held.insert(digest.checksum);
  }
  auto cost = static_cast<double>(path->total_size());
  for (const BorrowedBlock& block : loan.blocks) cost -= held.contains(block.checksum) ? block.size : 0;
  if (cost >= static_cast<double>(plan_path(view, {target}).value().total_size())) return std::nullopt;
  return Waypoint{view.select({.manifest = path->hops.front().target}).serial, cost};
}

CandidateBase::CandidateBase(const fs::path& path, const StepContents& target, Workers& workers)
    : target_(target),
      runtime_(workers.runtime()),
      checkpoint_(path, LocalCheckpoint::Purpose::base),
      spans_(cut_and_match(checkpoint_, *target.layout)),
      source_(checkpoint_, spans_),
      blocks_(scan_blocks(*target.layout, spans_, source_, workers)),
      way_back_(path, blocks_) {}

void CandidateBase::add_blocks_to(std::vector<const LocalBlocks*>& local) const {
  local.push_back(&blocks_);
  local.push_back(&way_back_.blocks());
}

std::optional<Serial> CandidateBase::choose_waypoint(const ChainView& view, Serial target) const {
  const std::set<std::uint64_t> offered = item_checksums(*target_.layout, blocks_);
  std::optional<Serial> best;
  double best_cost = static_cast<double>(plan_path(view, {target}).value().total_size());
  std::vector<const LocalBlocks*> local;
  add_blocks_to(local);
  if (const std::optional<Waypoint> origin = origin_waypoint(view, target, local)) {
    best = origin->serial;
    best_cost = origin->cost;
  }
  std::map<Serial, double> onward_costs;
  const auto may_be_cheaper = [&](const StepRecord& record) {
    const std::optional<Path> onward = plan_path(view, {target, record.serial, false});
    return onward && (onward_costs[record.serial] = static_cast<double>(onward->total_size())) < best_cost;
  };
  const auto weigh = [&](const StepRecord& record, const StepContents& contents) {
    std::uint64_t lacking = 0;
    for (std::size_t i = 0; i < contents.items.size(); ++i) {
      if (!offered.contains(contents.items[i].checksum)) lacking += contents.layout->items()[i].size;
    }
    const double share =
        static_cast<double>(lacking) / static_cast<double>(contents.layout->total_size() + 1);
    const double cost = share * static_cast<double>(plan_path(view, {record.serial}).value().total_size()) +
                        onward_costs.at(record.serial);
    if (cost < best_cost) {
      best = record.serial;
      best_cost = cost;
    }
    return share < 0.01;
  };
  search_likely_bases(view, {target, &target_, may_be_cheaper, weigh}, runtime_);
  return best;
}

}  // namespace pulsepack
