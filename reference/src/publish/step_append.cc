#include "publish/step_append.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// False too if only plain hashes say so.
bool have_same_bytes(const ChainView& view, const StepRecord& one, const StepRecord& other) {
  const Manifest first = fetch_manifest(view.repository(), view.identity().run, one);
  const Manifest second = fetch_manifest(view.repository(), view.identity().run, other);
  if (first.digests != second.digests) return false;
  return (!first.has_segments && !second.has_segments) ||
         fetch_contents(view.repository(), view.identity().run, one).items ==
             fetch_contents(view.repository(), view.identity().run, other).items;
}

// Fits one new step into the chain that is current at the moment of the commit.
class StepPlacer {
 public:
  StepPlacer(const ChainView& current, const NewStep& step, ChainEdit& edit, PlacedStep& placed)
      : current_(current), step_(step), edit_(edit), placed_(placed), number_(placed.record.step) {}

  void place(const StepRecord& seen_head) {
    StepRecord& record = placed_.record;
    record.serial = current_.head().serial + 1;
    const bool becomes_head = step_.placement == Placement::append || step_.placement == Placement::rewind;
    if (becomes_head) {
      check_same_head(current_, seen_head, number_);
    } else {
      check_number_is_unchanged();
    }
    const std::optional<StepRecord> base = find_base();
    if (base) record.edges.front().base = base->serial;
    if (step_.predecessor != nullptr) {
      if (const std::optional<StepRecord> old = find(*step_.predecessor)) {
        move_tags(old->serial, record.serial);
        if (step_.placement == Placement::replace) abandon(*old);
      }
    }
    edit_.appended.push_back(record);
    if (becomes_head) {
      abandon_later_steps(base && base->abandoned ? base->serial : kNoBase);
    } else if (number_ < current_.head().step) {
      placed_.head = current_.head().step;
      renumber_later_steps();
    }
    if (record.has_anchor())
      edit_.chain.last_anchor_serial = std::max(edit_.chain.last_anchor_serial, record.serial);
  }

 private:
  std::optional<StepRecord> find(const StepRecord& seen) const {
    return current_.find_again(seen.serial, seen.manifest.sha256);
  }

  void check_number_is_unchanged() const {
    const std::optional<StepRecord> live = current_.find_live(number_);
    if (step_.placement == Placement::replace ? live && live->manifest == step_.predecessor->manifest
                                              : !live && number_ < current_.head().step)
      return;
    fail(ErrorClass::conflict, "another writer {} step {} meanwhile; try again",
         live ? "published" : "pruned or went back past", number_of(number_));
  }

  std::optional<StepRecord> find_base() const {
    if (step_.base == nullptr) return std::nullopt;
    std::optional<StepRecord> base = find(*step_.base);
    if (!base || base->dropped_files != step_.base->dropped_files)
      fail(ErrorClass::conflict, "step {} was pruned meanwhile; publish again", number_of(step_.base->step));
    if (base->abandoned != step_.base->abandoned)
      fail(ErrorClass::conflict, "another writer changed step {} meanwhile; try again",
           number_of(base->step));
    return base;
  }

  void move_tags(Serial from, Serial to) {
    for (auto& [name, serial] : edit_.chain.tags) {
      // The recovery hold protects all steps up to its own, so it never moves to an earlier serial.
      // A pin stays with the bytes that its fork needs.
      if (serial == from && (to > from || name != kHoldTag) && !is_pin_name(name)) serial = to;
    }
  }

  void abandon(const StepRecord& record) {
    edit_.replaced[record.serial].emplace(record).abandoned = true;
    placed_.abandoned.push_back(record);
  }

  // `revived` is the abandoned step that a rewind goes to, or kNoBase. The steps that led up to it become
  // live again.
  void abandon_later_steps(Serial revived) {
    Step next = number_;
    current_.search([&](const StepRecord& record) {
      const bool stays =
          record.step < next && (revived == kNoBase ? !record.abandoned : record.serial < revived);
      if (!stays && !record.abandoned) abandon(record);
      if (!stays || !record.abandoned) return stays;
      next = record.step;
      edit_.replaced[record.serial].emplace(record).abandoned = false;
      inherit_tags(record);
      return false;
    });
    inherit_tags(placed_.record);
    if (const StepRecord* repeated = step_.predecessor)
      std::erase_if(placed_.abandoned,
                    [&](const StepRecord& old) { return old.manifest == repeated->manifest; });
    std::ranges::reverse(placed_.abandoned);
  }

  // Moves the tags of a step that this commit abandons to `live`, if the two have the same number and bytes.
  void inherit_tags(const StepRecord& live) {
    for (const StepRecord& old : placed_.abandoned) {
      if (old.step == live.step && edit_.chain.is_tagged(old.serial) && have_same_bytes(current_, old, live))
        move_tags(old.serial, live.serial);
    }
  }

  // Live steps must ascend with their serials, so the later records get new ones.
  void renumber_later_steps() {
    std::vector<StepRecord> later;
    std::size_t up_to_first_live = 0;
    current_.search([&](const StepRecord& record) {
      if (!record.abandoned && record.step <= number_) return true;
      later.push_back(record);
      if (!record.abandoned) up_to_first_live = later.size();
      return false;
    });
    later.resize(up_to_first_live);
    std::ranges::reverse(later);
    const Serial first_moved = later.front().serial;
    const Serial own = placed_.record.serial;
    const auto renumber = [&](Serial& serial) {
      if (serial >= first_moved && serial != own) serial += own + 1 - first_moved;
    };
    for (StepRecord& moved : later) {
      edit_.replaced[moved.serial] = std::nullopt;
      renumber(moved.serial);
      for (EdgeRecord& edge : moved.edges) renumber(edge.base);
      edit_.appended.push_back(std::move(moved));
    }
    for (auto& [name, serial] : edit_.chain.tags) renumber(serial);
    renumber(edit_.chain.last_anchor_serial);
  }

  const ChainView& current_;
  const NewStep& step_;
  ChainEdit& edit_;
  PlacedStep& placed_;
  Step number_;
};

void report_abandoned(const PlacedStep& placed, Placement placement, const Runtime& runtime) {
  if (placed.abandoned.empty()) return;
  const std::uint64_t first = number_of(placed.abandoned.front().step);
  const StepRecord& last = placed.abandoned.back();
  const Advice advice = placement == Placement::replace ? Advice::restore_abandoned : Advice::undo_rewind;
  notify(runtime, NoticeKind::changed,
         placed.abandoned.size() == 1
             ? fmt::format("the earlier step {} is abandoned", first)
             : fmt::format("the earlier steps {} to {} are abandoned", first, number_of(last.step)),
         {{advice, last.manifest.sha256.hex()}});
}

}  // namespace

void check_same_head(const ChainView& current, const StepRecord& seen, Step step) {
  if (current.head().manifest == seen.manifest) return;
  fail(ErrorClass::conflict, "another writer published step {} first; step {} was not published",
       number_of(current.head().step), number_of(step));
}

std::int64_t next_published_at(const Manifest& earlier, const Runtime& runtime) {
  return std::max(unix_time(runtime), std::min(earlier.published_at, INT64_MAX - 1) + 1);
}

PlacedStep commit_step(ChainWriter& writer, const std::optional<ChainView>& view, Attempt& attempt,
                       const NewStep& step, const Runtime& runtime) {
  const StepContents& contents = step.uploaded.contents;
  PlacedStep placed;
  const auto change = [&](const ChainView* current, ChainEdit& edit) {
    placed = {{1, contents.manifest.step, contents.ref, {step.uploaded.edge}, false, step.dropped_files},
              contents.manifest.step};
    if (current != nullptr) return StepPlacer(*current, step, edit, placed).place(view.value().head());
    edit.appended.push_back(placed.record);
    edit.chain.last_anchor_serial = placed.record.serial;
    edit.chain.digest_scheme = contents.scheme();
    edit.chain.origin = step.uploaded.origin;
  };
  writer.commit(view, attempt, change, contents.manifest.run);
  report_abandoned(placed, step.placement, runtime);
  return placed;
}

UploadedStep restate_step(const StepRecord& record, const StepContents& old, const Metadata& metadata,
                          const SaveNote& save, Attempt& attempt, const Runtime& runtime) {
  Manifest manifest{.run = old.manifest.run,
                    .step = record.step,
                    .parent = old.manifest.parent,
                    .metadata = metadata,
                    .published_at = next_published_at(old.manifest, runtime),
                    .save = save,
                    .digest_scheme = old.scheme()};
  if (save.saved_at == 0) {
    manifest.save = old.manifest.save;
    manifest.save.saved_at = manifest.save.rewound_at = unix_nanoseconds(runtime);
  }
  manifest.metadata.insert(old.manifest.metadata.begin(), old.manifest.metadata.end());
  check_metadata_size(manifest.metadata);
  StepContents contents = write_contents(attempt, std::move(manifest), old.layout, old.items, nullptr);
  const StoredStep base{record, old};
  EdgeBuilder builder(attempt, old.manifest, *old.layout, base.kept(), &base);
  builder.set_spans(identity_spans(*old.layout, base.kept()));
  return {contents, builder.finish(contents).record};
}

}  // namespace pulsepack
