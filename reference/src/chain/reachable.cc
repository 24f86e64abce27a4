#include "chain/reachable.h"

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "pipeline/fetch.h"

namespace pulsepack {
namespace {

// NOLINTNEXTLINE(misc-no-recursion): levels fall at each page, and are limited
void add_chain_pages(const ChainView& view, const RecordList& records, std::vector<NamedObject>& objects) {
  for (const ChainPageRef& ref : records.pages) {
    if (ref.level > 0) add_chain_pages(view, *view.page(ref), objects);
    objects.push_back(named_object(ref.page, ObjectKind::chain_page));
  }
}

// NOLINTNEXTLINE(misc-no-recursion): levels fall at each page, and are limited
void add_readable(const ChainView& view, const ChainView* other, const RecordList& records,
                  ReadableRecords& found) {
  for (const ChainPageRef& ref : records.pages) {
    std::shared_ptr<const RecordList> page;
    if (is_readable([&] { page = view.page(ref); }) ||
        (other != nullptr && is_readable([&] { page = other->page(ref); }))) {
      add_readable(view, other, *page, found);
      found.pages.push_back(ref);
    } else {
      found.lost.push_back(ref.bounds);
    }
  }
  found.records.insert(found.records.end(), records.steps.begin(), records.steps.end());
}

}  // namespace

void check_pack_bytes(ByteView bytes, const PackIndex& index) {
  const std::vector<ChunkPlace> places = index.chunk_places();
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (sha256(bytes.subspan(places[i].offset, places[i].size)) != index.chunks[i].sha256) {
      fail(ErrorClass::corrupt, "it is damaged: the {} bytes at offset {} do not match their hash",
           places[i].size, places[i].offset);
    }
  }
  body_of(bytes, ObjectKind::pack);
}

NamedObject named_object(const ObjectRef& ref, ObjectKind kind) {
  return {ref.key, ref.size, kind, ref.sha256};
}

NamedObject named_object(const Pack& pack, const std::string& edge_key) {
  return {pack.key, pack.size, ObjectKind::pack, {}, pack, edge_key};
}

std::vector<NamedObject> objects_of_manifest(const ObjectRef& ref, const Manifest& manifest) {
  std::vector<NamedObject> objects;
  const auto add = [&](const std::vector<Page>& pages, ObjectKind kind) {
    for (const Page& page : pages) {
      if (page.stored) objects.push_back(named_object(*page.stored, kind));
    }
  };
  add(manifest.file_pages, ObjectKind::file_page);
  add(manifest.tensor_pages, ObjectKind::tensor_page);
  add(manifest.digest_pages, ObjectKind::digest_page);
  objects.push_back(named_object(ref, ObjectKind::manifest));
  return objects;
}

std::vector<NamedObject> objects_of_edge(const EdgeRecord& record, const Edge& edge) {
  std::vector<NamedObject> objects;
  for (const Pack& pack : edge.packs) {
    if (pack.index.stored) objects.push_back(named_object(*pack.index.stored, ObjectKind::pack_index));
    objects.push_back(named_object(pack, record.root.key));
  }
  objects.push_back(named_object(record.root, kind_of(record)));
  return objects;
}

Edge fetch_edge_root(Store& store, const EdgeRecord& record) {
  return with_error_context(record.root.key,
                            [&] { return decode_edge(fetch_object(store, record.root), kind_of(record)); });
}

std::vector<NamedObject> objects_of_manifest(Store& store, const ObjectRef& ref) {
  return objects_of_manifest(
      ref, with_error_context(ref.key, [&] { return decode_manifest(fetch_object(store, ref)); }));
}

std::vector<NamedObject> objects_of_edge(Store& store, const EdgeRecord& record) {
  return objects_of_edge(record, fetch_edge_root(store, record));
}

std::vector<NamedObject> objects_of_record(Store& store, const StepRecord& record) {
  std::vector<NamedObject> objects = objects_of_manifest(store, record.manifest);
  for (const EdgeRecord& edge : record.edges) {
    for (NamedObject& object : objects_of_edge(store, edge)) objects.push_back(std::move(object));
  }
  return objects;
}

std::vector<NamedObject> objects_of_pages(const ChainView& view) {
  std::vector<NamedObject> objects;
  add_chain_pages(view, view.chain().records, objects);
  return objects;
}

ReadableRecords readable_records(const ChainView& view, const ChainView* other) {
  ReadableRecords found;
  add_readable(view, other, view.chain().records, found);
  return found;
}

Bytes fetch_checked(Store& store, const NamedObject& object) {
  if (!object.pack) return fetch_object(store, {object.key, object.size, object.sha256});
  return fetch_pack(store, *object.pack, fetch_pack_index(store, *object.pack, object.edge_key));
}

Bytes fetch_pack(Store& store, const Pack& pack, const PackIndex& index) {
  Bytes bytes = fetch_sized(store, pack.key, pack.size);
  with_error_context(pack.key, [&] { check_pack_bytes(bytes, index); });
  return bytes;
}

}  // namespace pulsepack
