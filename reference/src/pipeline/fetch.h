// Fetches immutable objects, and authenticates them before anything is parsed.
#pragma once

#include "format/edge.h"
#include "pulsepack/store.h"

namespace pulsepack {

// Throws `missing` or `corrupt`.
Bytes fetch_object(Store& store, const ObjectRef& ref);
// The same, for a caller that authenticates the bytes in another way.
Bytes fetch_sized(Store& store, const std::string& key, std::uint64_t size);

// Calls `parse` on the page's bytes. Errors blame the page if it is stored, and otherwise `owner`.
void parse_page(Store& store, const Page& page, const std::string& owner,
                const std::function<void(ByteView)>& parse);

// One edge of a path, with the manifests that the chain gives for its ends.
struct Hop {
  ObjectRef root;
  Digest target;
  std::optional<Digest> base;
  std::uint64_t total_size = 0;
};

Edge fetch_edge(Store& store, const Hop& hop);

// `edge_key` is the key of the anchor or delta that lists the pack.
PackIndex fetch_pack_index(Store& store, const Pack& pack, const std::string& edge_key);

}  // namespace pulsepack
