// An update from its planning until its commit.
#pragma once

#include "base/glob_use.h"
#include "pull/files_on_disk.h"
#include "pull/journal.h"

namespace pulsepack {

// What the state folder says that the directory holds.
struct CurrentState {
  std::optional<CurrentRecord> record;
  std::optional<StepContents> contents;  // empty too if neither the folder nor the store has the manifest
  bool is_record_damaged = false;
  // What this process has checked of the files. An earlier pull may have left out hashes.
  CheckedDigests checked;

  PulledStep summary() const { return record.value().summary(checked); }
};

struct Update {
  CurrentState before;
  StepContents contents;
  ItemSet items;
  CommitPlan plan;
  std::vector<std::uint32_t> owned_index;  // for each chosen file of the layout, its place in the plan
  // The changes to the files that stay in place, and the journal that stores them.
  std::unique_ptr<JournalWriter> journal;
  std::unique_ptr<ChangeSet> changes;
  FileStamps stamps;  // of the plan's files, from before they were read
  Pulled summary;

  const Layout& layout() const { return *contents.layout; }
  // Until fill_update() has compared it, a file that stays in place counts as kept.
  FileAction action_of(std::uint32_t file) const { return plan.actions[owned_index[file]]; }
};

struct UpdateContext {
  const PullFolder& folder;
  const PullerOptions& options;
  Workers& workers;
  GlobUse& exclude_use;
};

// Decides which files stay in place, which are staged whole and which go. Throws `usage` for an obstacle.
Update plan_update(const UpdateContext& context, const CurrentState& before, const StepRecord& record,
                   StepContents contents);

// Rebuilds and verifies the step, and leaves the staged files and the prepared journal durable. If the
// directory turns out to be right as it is, it writes nothing and leaves `summary.changed` false.
void fill_update(const UpdateContext& context, const ChainView& view, Update& update);

// Reads these files of the current step, and compares them with its manifest.
bool are_as_pulled(const UpdateContext& context, const CurrentState& current,
                   std::span<const OwnedFile> files);

// The current step's tensor that corresponds to this tensor of the new step, if any.
std::optional<std::size_t> current_counterpart(const Update& update, std::size_t tensor);

}  // namespace pulsepack
