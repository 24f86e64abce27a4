// Which objects a chain names, directly or through others, and how to check their bytes.
#pragma once

#include "format/edge.h"
#include "format/manifest.h"
#include "repository/chain_view.h"

namespace pulsepack {

struct NamedObject {
  std::string key;
  std::uint64_t size = 0;
  ObjectKind kind{};
  Digest sha256;             // zero for a pack, which has none of its own
  std::optional<Pack> pack;  // for a pack: its index has the hashes of its chunks
  std::string edge_key;      // for a pack: the root that lists it
};

NamedObject named_object(const ObjectRef& ref, ObjectKind kind);
NamedObject named_object(const Pack& pack, const std::string& edge_key);
inline ObjectKind kind_of(const EdgeRecord& edge) {
  return edge.is_anchor() ? ObjectKind::anchor : ObjectKind::delta;
}

// The stored pages, which other steps may name too, and then the manifest itself.
std::vector<NamedObject> objects_of_manifest(const ObjectRef& ref, const Manifest& manifest);
// Each pack after its stored index, and then the root. Another edge may name the same pack.
std::vector<NamedObject> objects_of_edge(const EdgeRecord& record, const Edge& edge);

// The root alone, without comparing its ends with the chain.
Edge fetch_edge_root(const Repository& repository, const EdgeRecord& record);

// These fetch the root, and throw if it is missing, damaged or not understood. Thread-safe.
std::vector<NamedObject> objects_of_manifest(const Repository& repository, const ObjectRef& ref);
std::vector<NamedObject> objects_of_edge(const Repository& repository, const EdgeRecord& record);
// The objects of the record's manifest and of all its edges.
std::vector<NamedObject> objects_of_record(const Repository& repository, const StepRecord& record);

// The chain's pages at all levels. Fetches only those that hold other pages.
std::vector<NamedObject> objects_of_pages(const ChainView& view);

struct ReadableRecords {
  std::vector<StepRecord> records;  // oldest first
  std::vector<ChainPageRef> pages;  // at all levels, and each after those below it
  std::vector<RecordBounds> lost;   // of the pages that are missing or damaged
};

// Goes on past a page that is lost, unless the store of `other` has it.
ReadableRecords readable_records(const ChainView& view, const ChainView* other = nullptr);

// Throws `missing` or `corrupt` unless the object is there with its size.
void check_stored_size(const Repository& repository, const NamedObject& object);

// The whole object. Throws `missing` or `corrupt` unless each byte is right. A pack's stored index is read
// from the same store, and its faults name the index.
Bytes fetch_checked(const Repository& repository, const NamedObject& object);

}  // namespace pulsepack
