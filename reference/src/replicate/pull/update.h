// An update from its planning until its commit.
#pragma once

#include "replicate/pull/files_on_disk.h"
#include "replicate/pull/pull_folder.h"
#include "transfer/block_pass.h"

namespace pulsepack {

// What the state folder says that the directory holds.
struct Holding {
  std::optional<HeldRecord> record;
  std::optional<StepContents> contents;  // empty too if neither the folder nor the store has the manifest
};

// One item's patches, which are consecutive in the journal.
struct ItemPatches {
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
  std::uint64_t changed_elements = 0;
  bool has_whole_block = false;
  std::optional<std::uint64_t> old_checksum;  // of the bytes that they were compared with
};

struct Update {
  Holding before;
  StepContents contents;
  ItemSet items;
  CommitPlan plan;
  std::vector<std::uint32_t> owned_index;  // for each chosen file of the layout, its place in the plan
  std::vector<ItemPatches> patches;        // for each item of the layout
  FileStamps stamps;                       // of the plan's files, from before they were read
  Pulled summary;

  const Layout& layout() const { return *contents.layout; }
  // Until fill_update() has compared it, a file that stays in place counts as kept.
  FileAction action_of(std::uint32_t file) const { return plan.actions[owned_index[file]]; }
};

struct UpdateContext {
  const PullFolder& folder;
  const PullerOptions& options;
  Workers& workers;
};

// Decides which files stay in place, which are staged whole and which go. Throws `usage` for an obstacle.
Update plan_update(const UpdateContext& context, const Holding& before, const StepRecord& record,
                   StepContents contents);

// Rebuilds and verifies the step, and leaves the staged files and the prepared journal durable. If the
// directory turns out to be right as it is, it writes nothing and leaves `summary.changed` false.
void fill_update(const UpdateContext& context, const ChainView& view, Update& update);

// Reads these files of the held step, and compares them with its manifest.
bool are_as_pulled(const UpdateContext& context, const Holding& held, std::span<const OwnedFile> files);

// The held step's tensor that an engine would overwrite with this one.
std::optional<std::size_t> held_counterpart(const Update& update, std::size_t tensor);

}  // namespace pulsepack
