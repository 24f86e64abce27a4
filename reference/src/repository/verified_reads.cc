#include "base/fail.h"
#include "base/sha256.h"
#include "repository/repository.h"

namespace pulsepack {

Bytes Repository::fetch_sized(const std::string& key, std::uint64_t size) const {
  return with_error_context(key, [&] {
    VersionedObject object;
    try {
      object = get(key, size);
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::limit) throw;
      fail(ErrorClass::corrupt, "it is damaged: it should have only {} bytes", size);
    }
    if (object.state == VersionedObject::State::absent) {
      fail(ErrorClass::missing, "it is missing from {}", location());
    }
    if (object.bytes.size() != size) {
      fail(ErrorClass::corrupt, "it is cut short: it has {} bytes of {}", object.bytes.size(), size);
    }
    return std::move(object.bytes);
  });
}

Bytes Repository::fetch_object(const ObjectRef& ref) const {
  return with_error_context(ref.key, [&] {
    Bytes bytes = fetch_sized(ref.key, ref.size);
    if (sha256(bytes) != ref.sha256) fail(ErrorClass::corrupt, "it is damaged: it does not match its hash");
    return bytes;
  });
}

void Repository::parse_page(const Page& page, const std::string& owner,
                            const std::function<void(ByteView)>& parse) const {
  if (page.stored) {
    parse_object(*page.stored, parse);
  } else {
    with_error_context(owner, [&] { parse(page.inlined); });
  }
}

Edge Repository::fetch_edge(const Hop& hop) const {
  return with_error_context(hop.root.key, [&] {
    Edge edge = decode_edge(fetch_object(hop.root), hop.base ? ObjectKind::delta : ObjectKind::anchor);
    if (edge.target != hop.target || edge.base != hop.base) {
      fail(ErrorClass::malformed, "it joins other steps than the chain says");
    }
    return edge;
  });
}

PackIndex Repository::fetch_pack_index(const Pack& pack, const std::string& edge_key) const {
  PackIndex index;
  parse_page(pack.index, edge_key, [&](ByteView object) {
    index = decode_pack_index(object);
    check_index_fits(index, pack);
  });
  return index;
}

Bytes Repository::fetch_pack(const Pack& pack, const PackIndex& index) const {
  Bytes bytes = fetch_sized(pack.key, pack.size);
  with_error_context(pack.key, [&] { check_pack_bytes(bytes, index); });
  return bytes;
}

void check_pack_bytes(ByteView bytes, const PackIndex& index) {
  const std::vector<ChunkPlace> places = index.chunk_places();
  for (std::size_t i = 0; i < places.size(); ++i) {
    const ByteView chunk = bytes.subspan(places[i].offset, places[i].size);
    check_chunk(chunk, places[i].offset, sha256(chunk), index.chunks[i].sha256);
  }
}

void check_chunk(ByteView chunk, std::uint64_t offset, const Digest& hash, const Digest& expected) {
  if (hash != expected) {
    fail(ErrorClass::corrupt, "it is damaged: the {} bytes at offset {} do not match their hash",
         chunk.size(), offset);
  }
  if (offset == 0) body_of(chunk, ObjectKind::pack);
}

}  // namespace pulsepack
