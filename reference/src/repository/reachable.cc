#include "repository/reachable.h"

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "repository/repository.h"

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
  view.prefetch(records.pages);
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

Edge fetch_edge_root(const Repository& repository, const EdgeRecord& record) {
  return repository.parse_object(record.root,
                                 [&](ByteView root) { return decode_edge(root, kind_of(record)); });
}

std::vector<NamedObject> objects_of_manifest(const Repository& repository, const ObjectRef& ref) {
  return objects_of_manifest(ref, repository.parse_object(ref, decode_manifest));
}

std::vector<NamedObject> objects_of_edge(const Repository& repository, const EdgeRecord& record) {
  return objects_of_edge(record, fetch_edge_root(repository, record));
}

std::vector<NamedObject> objects_of_record(const Repository& repository, const StepRecord& record) {
  std::vector<NamedObject> objects = objects_of_manifest(repository, record.manifest);
  for (const EdgeRecord& edge : record.edges) {
    for (NamedObject& object : objects_of_edge(repository, edge)) objects.push_back(std::move(object));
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

void check_stored_size(const Repository& repository, const NamedObject& object) {
  const std::optional<std::uint64_t> size = repository.size_of(object.key);
  if (!size) fail(ErrorClass::missing, "it is missing from {}", repository.location());
  if (*size != object.size)
    fail(ErrorClass::corrupt, "it is damaged: it has {} bytes and should have {}", *size, object.size);
}

Bytes fetch_checked(const Repository& repository, const NamedObject& object) {
  if (!object.pack) return repository.fetch_object({object.key, object.size, object.sha256});
  return repository.fetch_pack(*object.pack, repository.fetch_pack_index(*object.pack, object.edge_key));
}

}  // namespace pulsepack
