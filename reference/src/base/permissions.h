// Handing a file's or folder's permissions on to the one that replaces it.
#pragma once

#include "base/file.h"

namespace pulsepack {

// Both do nothing unless the two paths are files, or both folders. An owner or group that this user may not
// give, and what the file system does not keep, are passed over.

// Gives `replacement` the group, access lists and mode of `original`, but lets its owner go on writing it.
void prepare_permissions(const fs::path& original, const fs::path& replacement);
// The same with the exact mode, and the owner too.
void copy_permissions(const fs::path& original, const fs::path& replacement);

}  // namespace pulsepack
