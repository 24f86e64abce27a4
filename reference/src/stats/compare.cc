#include "pulsepack/compare.h"

#include <algorithm>

#include "chain/chain_reader.h"
#include "chain/rebuild.h"
#include "pipeline/same_weights.h"
#include "stats/elements.h"
#include "stats/spilled_step.h"
#include "tensors/names.h"

namespace pulsepack {
namespace {

using DifferenceKind = Difference::Kind;

struct Side {
  Side(const ChainView& view, const StepSelector& selector, const StepContents* known = nullptr)
      : record(view.select(selector)),
        contents(fetch_contents(view.repository(), view.identity().run, record, known)) {
    for (std::size_t i = 0; i < layout().tensors().size(); ++i) tensors.emplace(memory_name(layout(), i), i);
    for (std::size_t i = 0; i < layout().items().size(); ++i)
      files[layout().files()[layout().items()[i].file].path].push_back(i);
  }

  const Layout& layout() const { return *contents.layout; }

  bool may_hide_weights_in(const std::string& path) const {
    const std::optional<std::uint32_t> file = layout().find_file(path);
    return file && may_hide_weights(layout().files()[*file]);
  }

  // For an item that only its plain hash shows to be unchanged.
  void doubt(std::size_t item) {
    doubted[item] = kept[item] && !layout().files()[layout().items()[item].file].segments.empty();
  }

  void check_doubted(const ChainView& view, Workers& workers) const {
    if (std::find(doubted.begin(), doubted.end(), true) != doubted.end())
      rebuild_step(view, {record.serial, &contents, doubted, {"checking"}}, workers);
  }

  StepRecord record;
  StepContents contents;
  ItemSet kept = kept_items(layout(), record);
  ItemSet to_read = ItemSet(kept.size());
  ItemSet doubted = ItemSet(kept.size());
  std::map<std::string, std::size_t> tensors;
  std::map<std::string, std::vector<std::size_t>> files;  // their items
};

template <typename Entries>
std::vector<Difference> differences(const Entries& before, const Entries& after, const auto& kind_of) {
  std::map<std::string, DifferenceKind> kinds;
  for (const auto& [name, entry] : before) {
    const auto other = after.find(name);
    const std::optional<DifferenceKind> kind =
        other == after.end() ? DifferenceKind::removed : kind_of(entry, other->second);
    if (kind) kinds[name] = *kind;
  }
  for (const auto& [name, entry] : after) {
    if (!before.contains(name)) kinds[name] = DifferenceKind::added;
  }
  std::vector<Difference> found;
  found.reserve(kinds.size());
  for (const auto& [name, kind] : kinds) found.push_back({kind, name});
  return found;
}

// The earlier step waits in scratch space, so that the later one costs only the deltas between them.
void count_elements(const ChainView& view, Side& earlier, Side& later, std::vector<Difference>& tensors,
                    Workers& workers) {
  std::map<std::size_t, std::size_t> counterparts;
  for (const Difference& tensor : tensors) {
    if (tensor.kind != DifferenceKind::changed) continue;
    const std::size_t from = earlier.tensors.at(tensor.name);
    const std::size_t to = later.tensors.at(tensor.name);
    if (!earlier.kept[from] || !later.kept[to]) continue;
    earlier.to_read[from] = later.to_read[to] = true;
    counterparts[to] = from;
  }
  if (counterparts.empty()) return;
  SpilledStep spilled(
      view, {earlier.record.serial, &earlier.contents, earlier.to_read, {"reading", Verification::digest}},
      workers);

  // By block, because a fallback visits blocks again.
  std::vector<ChangeCount> counts(later.layout().block_count());
  std::vector<std::pair<ChangeCounter, Bytes>> tools(workers.pool().size());
  const auto count = [&](const Block& block) {
    auto& [counter, scratch] = tools[block.worker];
    const Item& old = earlier.layout().items()[counterparts.at(block.place.item)];
    const ByteView before = spilled.read(old.first_block + block.place.item_offset / kBlockSize,
                                         Workers::grown(scratch, block.place.size));
    counts[block.number] =
        counter.count(later.layout().tensors()[block.place.item].dtype, before, block.bytes, nullptr);
  };
  RebuildRequest request{
      later.record.serial, &later.contents, later.to_read, {"comparing", Verification::digest, count}};
  request.current = CurrentStep{earlier.record.serial, &spilled};
  rebuild_step(view, std::move(request), workers);
  for (Difference& tensor : tensors) {
    if (tensor.kind != DifferenceKind::changed || !later.to_read[later.tensors.at(tensor.name)]) continue;
    const Item& item = later.layout().items()[later.tensors.at(tensor.name)];
    ChangeCount sum;
    for (std::uint64_t i = 0; i < item.block_count; ++i) sum += counts[item.first_block + i];
    tensor.changed_elements = sum.changed;
    tensor.elements = sum.elements;
  }
}

}  // namespace

StepComparison compare_steps(Store& store, const StepSelector& old_step, const StepSelector& new_step,
                             const CompareOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  StepComparison result;
  Workers workers(runtime);
  ChainReader(repository, {options.trust}).with_chain([&](const ChainView& view) {
    Side before(view, old_step);
    Side after(view, new_step, &before.contents);
    const auto is_same_item = [&](std::size_t one, std::size_t other) {
      const Sameness found = compare_items(before.layout(), before.contents.items, one, after.layout(),
                                           after.contents.items, other);
      if (found == Sameness::stated) {
        before.doubt(one);
        after.doubt(other);
      }
      return found != Sameness::different;
    };
    const auto file_kind = [&](const std::vector<std::size_t>& one, const std::vector<std::size_t>& other) {
      return std::ranges::equal(one, other, is_same_item) ? std::nullopt
                                                          : std::optional(DifferenceKind::changed);
    };
    const auto tensor_kind = [&](std::size_t one, std::size_t other) -> std::optional<DifferenceKind> {
      const TensorEntry& old = before.layout().tensors()[one];
      const TensorEntry& now = after.layout().tensors()[other];
      if (std::tie(old.dtype, old.shape, old.size) != std::tie(now.dtype, now.shape, now.size))
        return DifferenceKind::retyped;
      return before.contents.items[one] == after.contents.items[other]
                 ? std::nullopt
                 : std::optional(DifferenceKind::changed);
    };
    result = {before.record.step, after.record.step, differences(before.files, after.files, file_kind),
              differences(before.tensors, after.tensors, tensor_kind)};
    for (const Difference& file : result.files) {
      if (before.may_hide_weights_in(file.name) || after.may_hide_weights_in(file.name))
        result.opaque_files.push_back(file.name);
    }
    const bool ascends = before.record.serial < after.record.serial;
    if (!options.counts_elements) return;
    before.check_doubted(view, workers);
    after.check_doubted(view, workers);
    count_elements(view, ascends ? before : after, ascends ? after : before, result.tensors, workers);
  });
  return result;
}

std::string_view name_of(Difference::Kind kind) {
  return std::array{"added", "removed", "changed", "retyped"}.at(static_cast<std::size_t>(kind));
}

}  // namespace pulsepack
