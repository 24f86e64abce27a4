// The root object that says what a step is (spec/manifest.md).
#pragma once

#include <map>
#include <vector>

#include "format/object.h"

namespace pulsepack {

using Metadata = std::map<std::string, std::string>;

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
  bool has_segments = false;  // it names that feature

  // The pages of all three kinds that are objects of their own.
  std::vector<ObjectRef> stored_pages() const;
  bool operator==(const Manifest&) const = default;
};

Bytes encode_manifest(const Manifest& manifest);
Manifest decode_manifest(ByteView object);

// Throws `limit` if there is too much of it.
void check_metadata_size(const Metadata& metadata);

}  // namespace pulsepack
