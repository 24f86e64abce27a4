// The root object that says what a step is (spec/manifest.md).
#pragma once

#include <map>
#include <vector>

#include "format/object.h"

namespace pulsepack {

using Metadata = std::map<std::string, std::string>;

// What a publisher knew about the trainer's save that a step was read from. All zero for tensors in memory.
struct SaveNote {
  std::int64_t saved_at = 0;        // nanoseconds since 1970, by the clock of the files
  std::uint64_t output_folder = 0;  // a hash of the folder's path
  bool in_doubt = false;
  bool is_final = false;
  std::uint64_t series = 0;     // a hash of the save's name without the numbers
  std::int64_t rewound_at = 0;  // saves older than this belong to an abandoned branch

  // Whether a run can resume from this save. Only such steps count towards "keep the last N".
  bool counts_as_checkpoint() const { return !in_doubt && !is_final; }
  bool operator==(const SaveNote&) const = default;
};

struct Manifest {
  RunId run;
  Step step{};
  std::optional<Digest> parent;
  Digests digests;
  std::uint64_t size = 0;
  std::vector<Page> file_pages;
  std::vector<Page> tensor_pages;
  std::vector<Page> digest_pages;
  Metadata metadata;
  std::int64_t published_at = 0;
  SaveNote save;
  bool has_segments = false;  // it lists the read feature "segments"
  bool keeps_spares = false;  // its writer keeps a spare copy of the chain
  DigestScheme digest_scheme = DigestScheme::sha256;

  // The pages of all three kinds that are objects of their own.
  std::vector<ObjectRef> stored_pages() const;
  bool operator==(const Manifest&) const = default;
};

Bytes encode_manifest(const Manifest& manifest);
Manifest decode_manifest(ByteView object);

// Throws `limit` if there are too many entries or bytes.
void check_metadata_size(const Metadata& metadata);

}  // namespace pulsepack
