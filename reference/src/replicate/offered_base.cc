#include "replicate/offered_base.h"

#include <set>

#include "chain/planner.h"
#include "pulsepack/error.h"

namespace pulsepack {
namespace {

constexpr std::size_t kMostCandidates = 256;

std::set<std::uint64_t> item_checksums(const Layout& layout, const LocalBlocks& local) {
  std::set<std::uint64_t> items;
  for (const Item& item : layout.items()) {
    std::vector<std::uint64_t> blocks;
    for (std::uint64_t i = 0; i < item.block_count && local.checksums.contains(item.first_block + i); ++i) {
      blocks.push_back(local.checksums.at(item.first_block + i));
    }
    if (blocks.size() == item.block_count) items.insert(checksum_of_list(blocks));
  }
  return items;
}

}  // namespace

std::vector<StepRecord> likely_bases(const ChainView& view, Serial target) {
  std::vector<StepRecord> records{view.find_serial(view.chain().records.bounds().first_serial).value()};
  view.search(
      [&](const StepRecord& record) {
        if (record.serial <= target) records.push_back(record);
        return records.size() > kMostCandidates;
      },
      [&](const ChainPageRef& ref) { return ref.bounds.first_serial <= target; });
  return records;
}

std::optional<StepContents> contents_if_intact(const ChainView& view, const StepRecord& record,
                                               const StepContents& known) {
  try {
    return fetch_contents(view.store(), view.identity().run, record, &known);
  } catch (const Error& error) {
    if (error.error_class() == ErrorClass::cancelled || error.error_class() == ErrorClass::unavailable) throw;
    return std::nullopt;
  }
}

OfferedBase::OfferedBase(const fs::path& path, const StepContents& target, Workers& workers)
    : target_(target),
      checkpoint_(path),
      spans_(match_blocks(checkpoint_.layout(), all_items(checkpoint_.layout()), *target.layout)),
      source_(checkpoint_, spans_),
      blocks_(survey_blocks(*target.layout, spans_, source_, workers)) {}

std::optional<Serial> OfferedBase::choose_waypoint(const ChainView& view, Serial target) const {
  const std::set<std::uint64_t> offered = item_checksums(*target_.layout, blocks_);
  std::optional<Serial> best;
  double best_cost = static_cast<double>(plan_path(view, {target}).value().total_size());
  for (const StepRecord& record : likely_bases(view, target)) {
    const std::optional<Path> onward = plan_path(view, {target, record.serial, false});
    if (!onward || static_cast<double>(onward->total_size()) >= best_cost) continue;
    const std::optional<StepContents> contents = contents_if_intact(view, record, target_);
    if (!contents) continue;
    std::uint64_t lacking = 0;
    for (std::size_t i = 0; i < contents->items.size(); ++i) {
      if (!offered.contains(contents->items[i].checksum)) lacking += contents->layout->items()[i].size;
    }
    const double share =
        static_cast<double>(lacking) / static_cast<double>(contents->layout->total_size() + 1);
    const double cost = share * static_cast<double>(plan_path(view, {record.serial}).value().total_size()) +
                        static_cast<double>(onward->total_size());
    if (cost < best_cost) {
      best = record.serial;
      best_cost = cost;
    }
    if (share < 0.01) break;
  }
  return best;
}

}  // namespace pulsepack
