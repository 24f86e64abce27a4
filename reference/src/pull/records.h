// What `pull` remembers between runs, and how that is encoded. The decoders throw `corrupt`.
#pragma once

#include "chain/succession.h"
#include "pulsepack/pull.h"

namespace pulsepack {

// An entry that `pull` put in the directory, and so may remove.
struct OwnedFile {
  std::string path;
  bool is_directory = false;
  std::uint64_t size = 0;
  bool operator==(const OwnedFile&) const = default;
};

// `files` ascend by path.
const OwnedFile* find_owned(std::span<const OwnedFile> files, std::string_view path);

struct CurrentRecord {
  RunId run;
  Serial serial = 0;
  Step step{};
  ObjectRef manifest;
  Digests digests;  // as the manifest states them
  std::vector<OwnedFile> files;
  std::vector<std::string> pruned_files;
  bool announced = false;  // the `on_update` command has succeeded since the commit

  PulledStep summary(const CheckedDigests& checked = {}) const;
  bool operator==(const CurrentRecord&) const = default;
};

enum class FileAction : std::uint8_t { keep = 0, patch = 1, replace = 2 };

// Describes a commit. The new bytes are in the staged files and the journal.
struct CommitPlan {
  CurrentRecord next;
  std::vector<FileAction> actions;  // one for each of `next.files`
  std::vector<OwnedFile> stale;
  std::uint64_t patch_count = 0;
};

Bytes encode_record(const LastSeenChain& seen);
Bytes encode_record(const CurrentRecord& current);
Bytes encode_record(const CommitPlan& plan);
void decode_record(ByteView bytes, LastSeenChain& seen);
void decode_record(ByteView bytes, CurrentRecord& current);
void decode_record(ByteView bytes, CommitPlan& plan);

}  // namespace pulsepack
