#include "publish/step_append.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"

namespace pulsepack {
namespace {

void abandon_from(Step step, const ChainView& view, ChainEdit& edit) {
  view.search([&](const StepRecord& record) {
    if (record.abandoned) return false;
    if (record.step < step) return true;
    edit.replaced[record.serial].emplace(record).abandoned = true;
    return false;
  });
}

}  // namespace

ChainChange appending(const StepRecord& record, const StepRecord* base) {
  return [&record, base](const ChainView* current, ChainEdit& edit) {
    if (current != nullptr) {
      if (current->head().serial + 1 != record.serial) {
        fail(ErrorClass::conflict, "another writer published step {} first; step {} was not published",
             number_of(current->head().step), number_of(record.step));
      }
      if (base != nullptr) {
        const std::optional<StepRecord> kept = current->find_serial(base->serial);
        if (!kept || kept->dropped_files != base->dropped_files)
          fail(ErrorClass::conflict, "step {} was pruned meanwhile; publish again", number_of(base->step));
      }
      abandon_from(record.step, *current, edit);
    }
    if (record.has_anchor()) edit.chain.last_anchor_serial = record.serial;
    edit.appended.push_back(record);
  };
}

ChainChange inserting(const StepRecord& record, const StepRecord* base) {
  return [&record, base](const ChainView* current, ChainEdit& edit) {
    const Serial last_anchor = edit.chain.last_anchor_serial;
    appending(record, base)(current, edit);
    const Serial first_moved = edit.replaced.begin()->first;
    std::vector<StepRecord> later;
    current->search([&](const StepRecord& moved) {
      later.push_back(moved);
      return moved.serial == first_moved;
    });
    const auto renumber = [&](Serial& serial) {
      if (serial >= first_moved) serial += record.serial + 1 - first_moved;
    };
    std::ranges::reverse(later);
    for (StepRecord& moved : later) {
      edit.replaced[moved.serial] = std::nullopt;
      renumber(moved.serial);
      for (EdgeRecord& edge : moved.edges) renumber(edge.base);
      edit.appended.push_back(std::move(moved));
    }
    for (auto& [name, serial] : edit.chain.tags) renumber(serial);
    if (last_anchor >= first_moved) renumber(edit.chain.last_anchor_serial = last_anchor);
  };
}

UploadedStep restate_step(const ChainView& view, const StepRecord& record, const Metadata& metadata,
                          Transaction& transaction, const Runtime& runtime) {
  const StepContents old = fetch_contents(view.store(), view.identity().run, record);
  // The later time keeps the two manifests apart, whatever the clock says.
  Manifest manifest{
      .run = old.manifest.run,
      .step = record.step,
      .parent = old.manifest.parent,
      .metadata = metadata,
      .published_at = std::max(unix_time(runtime), std::min(old.manifest.published_at, INT64_MAX - 1) + 1)};
  manifest.metadata.insert(old.manifest.metadata.begin(), old.manifest.metadata.end());
  check_metadata_size(manifest.metadata);
  StepContents contents = write_contents(transaction, std::move(manifest), old.layout, old.items, nullptr);
  const StoredStep base{record, old};
  EdgeBuilder builder(transaction, record.step, *old.layout, base.kept(), &base);
  builder.set_spans(identity_spans(*old.layout, base.kept()));
  return {contents, builder.finish(contents).record};
}

}  // namespace pulsepack
