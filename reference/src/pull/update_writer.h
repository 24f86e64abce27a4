// Turns the blocks of the new step into staged files and patches.
#pragma once

#include "pull/update.h"

namespace pulsepack {

class UpdateWriter {
 public:
  // Takes over the staged files that an earlier run left, and removes those that this update does not need.
  UpdateWriter(const UpdateContext& context, Update& update);

  // Forgets the patches of an earlier path, after a fallback.
  void restart();
  // The callbacks refer to this object.
  BlockPass pass();
  // The items whose staged files may hold anything but zeros.
  ItemSet staged_items() const;
  // Makes all that was written durable.
  void finish();

 private:
  void create_staged_files();

  const UpdateContext& context_;
  Update& update_;
  FilesOnDisk in_place_;
  FileSet staged_;
  std::vector<bool> has_content_;  // for each file of the layout
};

}  // namespace pulsepack
