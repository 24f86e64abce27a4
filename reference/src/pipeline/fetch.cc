#include "pipeline/fetch.h"

#include "base/fail.h"
#include "base/sha256.h"

namespace pulsepack {

Bytes fetch_sized(Store& store, const std::string& key, std::uint64_t size) {
  return with_error_context(key, [&] {
    VersionedObject object;
    try {
      object = store.get(key, size, std::nullopt);
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::limit) throw;
      fail(ErrorClass::corrupt, "it is damaged: it should have only {} bytes", size);
    }
    if (object.state == VersionedObject::State::absent) {
      fail(ErrorClass::missing, "it is missing from {}", store.location());
    }
    if (object.bytes.size() != size) {
      fail(ErrorClass::corrupt, "it is cut short: it has {} bytes of {}", object.bytes.size(), size);
    }
    return std::move(object.bytes);
  });
}

Bytes fetch_object(Store& store, const ObjectRef& ref) {
  return with_error_context(ref.key, [&] {
    Bytes bytes = fetch_sized(store, ref.key, ref.size);
    if (sha256(bytes) != ref.sha256) fail(ErrorClass::corrupt, "it is damaged: it does not match its hash");
    return bytes;
  });
}

void parse_page(Store& store, const Page& page, const std::string& owner,
                const std::function<void(ByteView)>& parse) {
  if (page.stored) {
    with_error_context(page.stored->key, [&] { parse(fetch_object(store, *page.stored)); });
  } else {
    with_error_context(owner, [&] { parse(page.inlined); });
  }
}

Edge fetch_edge(Store& store, const Hop& hop) {
  return with_error_context(hop.root.key, [&] {
    Edge edge = decode_edge(fetch_object(store, hop.root), hop.base ? ObjectKind::delta : ObjectKind::anchor);
    if (edge.target != hop.target || edge.base != hop.base) {
      fail(ErrorClass::malformed, "it joins other steps than the chain says");
    }
    return edge;
  });
}

PackIndex fetch_pack_index(Store& store, const Pack& pack, const std::string& edge_key) {
  PackIndex index;
  parse_page(store, pack.index, edge_key, [&](ByteView object) {
    index = decode_pack_index(object);
    check_index_fits(index, pack);
  });
  return index;
}

}  // namespace pulsepack
