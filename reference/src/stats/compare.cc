#include "pulsepack/compare.h"

#include <algorithm>

#include "base/fail.h"
#include "chain/chain_reader.h"
#include "chain/rebuild.h"
#include "pipeline/plain_hasher.h"
#include "pipeline/same_weights.h"
#include "stats/elements.h"
#include "stats/spilled_step.h"
#include "tensors/names.h"

namespace pulsepack {
namespace {

using DifferenceKind = Difference::Kind;

struct Side {
  Side(const ChainView& chain, const StepSelector& selector, const StepContents* known = nullptr)
      : view(chain),
        record(view.select(selector)),
        contents(fetch_contents(view.repository(), view.identity().run, record, known)) {
    for (std::size_t i = 0; i < layout().tensors().size(); ++i) tensors.emplace(memory_name(layout(), i), i);
    for (std::size_t i = 0; i < layout().items().size(); ++i)
      files[layout().files()[layout().items()[i].file].path].push_back(i);
  }

  const Layout& layout() const { return *contents.layout; }

  const FileEntry& file_of(std::size_t item) const { return layout().files()[layout().items()[item].file]; }

  bool may_hide_weights_in(const std::string& path) const {
    const std::optional<std::uint32_t> file = layout().find_file(path);
    return file && may_hide_weights(layout().files()[*file]);
  }

  // For an item that only its plain hash shows to be unchanged.
  void doubt(std::size_t item) {
    doubted[item] = kept[item] && !to_rehash[item] && !file_of(item).segments.empty();
  }

  void check_doubted(Workers& workers) const {
    if (std::find(doubted.begin(), doubted.end(), true) != doubted.end())
      rebuild_step(view, {record.serial, &contents, doubted, {"checking"}}, workers);
  }

  // Fetches the items `to_rehash`, and takes their plain hashes by another scheme than the step's.
  void rehash(DigestScheme scheme, Workers& workers) {
    if (std::find(to_rehash.begin(), to_rehash.end(), true) == to_rehash.end()) return;
    std::optional<PlainHasher> hasher;
    const auto add = [&](const Block& block) { hasher.value().add_opaque(block.place, block.bytes); };
    RebuildRequest request{record.serial, &contents, to_rehash, {"hashing", Verification::digest, add}};
    request.before_try = [&] { hasher.emplace(layout(), scheme); };
    rebuild_step(view, std::move(request), workers);
    hasher.value().finish(rehashed);
  }

  bool was_rehashed_to(std::size_t item, const Digest& hash) const {
    const auto found = rehashed.plain_hashes().find(layout().items()[item].file);
    return found != rehashed.plain_hashes().end() && found->second == hash;
  }

  const Digest& plain_hash(std::size_t item) const { return plain_hash_of(layout(), contents.items, item); }

  const ChainView& view;
  StepRecord record;
  StepContents contents;
  ItemSet kept = kept_items(layout(), record);
  ItemSet to_read = ItemSet(kept.size());
  ItemSet doubted = ItemSet(kept.size());
  ItemSet to_rehash = ItemSet(kept.size());
  DigestTable rehashed;
  std::map<std::string, std::size_t> tensors;
  std::map<std::string, std::vector<std::size_t>> files;  // their items
};

// With two stores, an error has to say which of them lacks the step.
Side side_in_named_store(const ChainView& view, const StepSelector& selector) {
  try {
    return {view, selector};
  } catch (const Error& error) {
    fail_because(error, {}, "{}: {}", view.repository().location(), error.what());
  }
}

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

// Steps with different kinds of digest share only checksums, and those go by blocks. So of a file that they
// cut differently, one copy has to be hashed as the other step does.
void rehash_recut_files(Side& before, Side& after, Workers& workers) {
  for (const auto& [path, items] : before.files) {
    const auto others = after.files.find(path);
    if (others == after.files.end() || items.size() != 1 || others->second.size() != 1) continue;
    const std::size_t one = items.front();
    const std::size_t other = others->second.front();
    if (before.file_of(one).own_size != after.file_of(other).own_size ||
        are_cut_alike(before.file_of(one), after.file_of(other))) {
      continue;
    }
    before.to_rehash[one] = before.kept[one];
    after.to_rehash[other] = !before.kept[one] && after.kept[other];
  }
  before.rehash(after.contents.scheme(), workers);
  after.rehash(before.contents.scheme(), workers);
}

Sameness compare_sides(const Side& before, std::size_t one, const Side& after, std::size_t other) {
  if (before.contents.scheme() == after.contents.scheme())
    return compare_items(before.layout(), before.contents.items, one, after.layout(), after.contents.items,
                         other);
  if (are_cut_alike(before.file_of(one), after.file_of(other))) {
    const bool is_same = before.layout().items()[one].size == after.layout().items()[other].size &&
                         before.contents.items[one].checksum == after.contents.items[other].checksum;
    return is_same ? Sameness::same : Sameness::different;
  }
  return before.was_rehashed_to(one, after.plain_hash(other)) ||
                 after.was_rehashed_to(other, before.plain_hash(one))
             ? Sameness::stated
             : Sameness::different;
}

// The earlier step waits in scratch space. In one chain, the later one then costs only the deltas between
// them.
void count_elements(Side& earlier, Side& later, std::vector<Difference>& tensors, Workers& workers) {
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
      earlier.view,
      {earlier.record.serial, &earlier.contents, earlier.to_read, {"reading", Verification::digest}},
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
  // A serial means nothing in another chain.
  if (&earlier.view == &later.view) request.current = CurrentStep{earlier.record.serial, &spilled};
  rebuild_step(later.view, std::move(request), workers);
  for (Difference& tensor : tensors) {
    if (tensor.kind != DifferenceKind::changed || !later.to_read[later.tensors.at(tensor.name)]) continue;
    const Item& item = later.layout().items()[later.tensors.at(tensor.name)];
    ChangeCount sum;
    for (std::uint64_t i = 0; i < item.block_count; ++i) sum += counts[item.first_block + i];
    tensor.changed_elements = sum.changed;
    tensor.elements = sum.elements;
  }
}

StepComparison compare_in(const ChainView& old_view, const StepSelector& old_step, const ChainView& new_view,
                          const StepSelector& new_step, bool counts_elements, Workers& workers) {
  const bool is_one_chain = &old_view == &new_view;
  Side before = is_one_chain ? Side(old_view, old_step) : side_in_named_store(old_view, old_step);
  Side after =
      is_one_chain ? Side(new_view, new_step, &before.contents) : side_in_named_store(new_view, new_step);
  if (before.contents.scheme() != after.contents.scheme()) rehash_recut_files(before, after, workers);
  const auto is_same_item = [&](std::size_t one, std::size_t other) {
    const Sameness found = compare_sides(before, one, after, other);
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
    return is_same_item(one, other) ? std::nullopt : std::optional(DifferenceKind::changed);
  };
  StepComparison result{before.record.step, after.record.step,
                        differences(before.files, after.files, file_kind),
                        differences(before.tensors, after.tensors, tensor_kind)};
  for (const Difference& file : result.files) {
    if (before.may_hide_weights_in(file.name) || after.may_hide_weights_in(file.name))
      result.opaque_files.push_back(file.name);
  }
  if (!counts_elements) return result;
  before.check_doubted(workers);
  after.check_doubted(workers);
  const bool ascends = !is_one_chain || before.record.serial < after.record.serial;
  count_elements(ascends ? before : after, ascends ? after : before, result.tensors, workers);
  return result;
}

}  // namespace

StepComparison compare_steps(Store& store, const StepSelector& old_step, const StepSelector& new_step,
                             const CompareOptions& options, const Runtime& runtime) {
  return compare_steps(store, old_step, store, new_step, options, runtime);
}

StepComparison compare_steps(Store& old_store, const StepSelector& old_step, Store& new_store,
                             const StepSelector& new_step, const CompareOptions& options,
                             const Runtime& runtime) {
  const std::optional<PublicKey>& new_trust = options.new_trust ? options.new_trust : options.trust;
  StepComparison result;
  Workers workers(runtime);
  ChainReader new_chain(Repository(new_store, runtime), {new_trust});
  ChainReader(Repository(old_store, runtime), {options.trust}).with_chain([&](const ChainView& old_view) {
    const auto compare_with = [&](const ChainView& new_view) {
      result = compare_in(old_view, old_step, new_view, new_step, options.counts_elements, workers);
    };
    if (&old_store == &new_store && new_trust == options.trust) {
      compare_with(old_view);
    } else {
      new_chain.with_chain(compare_with);
    }
  });
  return result;
}

std::string_view name_of(Difference::Kind kind) {
  return std::array{"added", "removed", "changed", "retyped"}.at(static_cast<std::size_t>(kind));
}

}  // namespace pulsepack
