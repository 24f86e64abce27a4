// Turns the blocks of the new step into staged files and patches.
#pragma once

#include "replicate/pull/journal.h"
#include "replicate/pull/update.h"

namespace pulsepack {

class UpdateWriter {
 public:
  // Takes over the staged files that an earlier run left, and removes those that this update does not need.
  UpdateWriter(const UpdateContext& context, Update& update);

  // Forgets the patches of an earlier try.
  void restart();
  // The callbacks refer to this object.
  BlockPass pass();
  // The items whose staged files may hold anything but zeros.
  ItemSet staged_items() const;
  // Makes all that was written durable.
  void finish();

 private:
  struct Slot {
    BlockPatch patch;
    bool differs = false;
    std::uint64_t old_checksum = 0;
  };

  void create_staged_files();
  void compare(const VisitedBlock& visited);
  void record(const VisitedBlock& visited);

  const UpdateContext& context_;
  Update& update_;
  const std::vector<FileAction> planned_;
  FilesOnDisk in_place_;
  FileSet staged_;
  std::vector<bool> has_content_;  // for each file of the layout
  JournalWriter journal_;
  std::vector<Bytes> old_blocks_;  // these two for each worker
  std::vector<std::vector<std::uint32_t>> positions_;
  std::vector<Slot> slots_;
  std::vector<std::uint64_t> old_checksums_;  // of the current item
};

}  // namespace pulsepack
