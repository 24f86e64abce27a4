#include "reseal.h"

#include <algorithm>
#include <set>

#include "base/sha256.h"
#include "format/chain.h"
#include "format/frames.h"
#include "format/keys.h"
#include "format/layout_pages.h"
#include "format/manifest.h"
#include "harness.h"

namespace pulsepack::fuzz {
namespace {

constexpr std::uint32_t kOwnKeys = 4;

const SigningKey& own_key(std::size_t index) {
  static const std::vector<SigningKey> keys = [] {
    std::vector<SigningKey> made;
    for (std::uint8_t i = 0; i < kOwnKeys; ++i) made.push_back(SigningKey::from_seed(Bytes(32, i)));
    return made;
  }();
  return keys[index];
}

class StoreResealer {
 public:
  explicit StoreResealer(StoreObjects& objects) : objects_(objects) {}

  void reseal_records(RecordList& records) {
    for (ChainPageRef& ref : records.pages) {
      reseal_ref(ref.page, [&](Bytes& object) {
        RecordList below = decode_chain_page(object, {features::kOrigin});
        reseal_records(below);
        object = encode_chain_page(below);
      });
    }
    for (StepRecord& record : records.steps) {
      const Digest stated = record.manifest.sha256;
      reseal_ref(record.manifest, [&](Bytes& object) { reseal_manifest(object); });
      new_hashes_[stated] = record.manifest.sha256;
      for (EdgeRecord& edge : record.edges) reseal_ref(edge.root, [&](Bytes& root) { reseal_edge(root); });
    }
  }

 private:
  using Edit = std::function<void(Bytes&)>;

  // Each object is edited once, which also ends cycles.
  void reseal_ref(ObjectRef& ref, const Edit& edit) {
    const auto object = objects_.find(ref.key);
    if (object == objects_.end()) return;
    if (edited_.insert(ref.key).second) refusal_of([&] { edit(object->second); });
    ref.size = object->second.size();
    ref.sha256 = sha256(object->second);
  }

  template <typename Entry>
  std::vector<Entry> reseal_entries(std::vector<Page>& pages, auto... has_segments) {
    std::vector<Entry> entries;
    for (Page& page : pages) {
      if (page.stored) reseal_ref(*page.stored, [](Bytes&) {});
      if (page.stored && !objects_.contains(page.stored->key)) continue;
      refusal_of([&] {
        decode_page(page.stored ? objects_[page.stored->key] : page.inlined, entries, has_segments...);
      });
    }
    return entries;
  }

  void reseal_manifest(Bytes& object) {
    Manifest manifest = decode_manifest(object);
    const auto files = reseal_entries<FileEntry>(manifest.file_pages, manifest.has_segments);
    const auto tensors = reseal_entries<TensorEntry>(manifest.tensor_pages);
    const auto items = reseal_entries<ItemDigest>(manifest.digest_pages);
    refusal_of([&] {
      const Layout layout(files, tensors);
      manifest.size = layout.total_size();
      if (items.size() == layout.items().size())
        manifest.digests = digests_of(manifest.digest_scheme, layout, items);
    });
    object = encode_manifest(manifest);
  }

  void reseal_index(Bytes& object, const std::string& pack_key) {
    const auto pack = objects_.find(pack_key);
    if (pack == objects_.end()) return;
    PackIndex index = decode_pack_index(object);
    auto run = index.chunks.begin();
    for (const ChunkPlace& place : index.chunk_places()) {
      if (place.offset + place.size > pack->second.size()) break;
      (run++)->sha256 = sha256(ByteView(pack->second).subspan(place.offset, place.size));
    }
    object = encode_pack_index(index);
  }

  void reseal_edge(Bytes& object) {
    Edge edge = decode_edge(object, kind_of(object));
    if (new_hashes_.contains(edge.target)) edge.target = new_hashes_[edge.target];
    if (edge.base && new_hashes_.contains(*edge.base)) edge.base = new_hashes_[*edge.base];
    for (Pack& pack : edge.packs) {
      const Edit edit = [&](Bytes& index) { reseal_index(index, pack.key); };
      if (pack.index.stored) {
        reseal_ref(*pack.index.stored, edit);
      } else {
        refusal_of([&] { edit(pack.index.inlined); });
      }
    }
    object = encode_edge(edge);
  }

  StoreObjects& objects_;
  std::set<std::string> edited_;
  std::map<Digest, Digest> new_hashes_;  // of manifests, by the hash that the chain stated
};

}  // namespace

Sealed reseal_envelope(ObjectKind kind, ByteView object, const std::function<void(Bytes&)>& edit_body) {
  Sealed sealed{{object.begin(), object.end()}};
  refusal_of([&] {
    ByteReader reader(body_of(object, kind));
    RunIdentity identity{reader.take_le<RunId>()};
    const auto key_count = reader.take_le<std::uint32_t>();
    const auto body_size = reader.take_le<std::uint32_t>();
    std::optional<SigningKey> key;
    for (std::uint32_t i = 0; i < key_count; ++i) {
      const std::uint64_t generation = reader.take_le<KeyGrant>().generation;
      if (i >= kOwnKeys) continue;
      if (key) {
        identity.rotate(*key, own_key(i).public_key(), generation);
      } else {
        identity.keys.push_back({own_key(i).public_key(), generation});
      }
      key = own_key(i);
    }
    const ByteView stated = reader.take(body_size);
    Bytes body(stated.begin(), stated.end());
    if (edit_body) refusal_of([&] { edit_body(body); });
    sealed.bytes = seal_envelope(kind, identity, body, key);
    if (key) sealed.trust = own_key(0).public_key();
  });
  return sealed;
}

Sealed reseal_delta_file(ByteView file) {
  Sealed sealed;
  ByteView rest = file;
  refusal_of([&] {
    ByteReader reader(body_of(file, ObjectKind::delta_file));
    std::optional<SigningKey> key;
    if (reader.take_le<PublicKey>() != PublicKey{}) key = own_key(0);
    if (key) sealed.trust = key->public_key();
    FrameWriter frames([&](ByteView bytes) { append(sealed.bytes, bytes); }, key);
    for (rest = reader.rest(); !rest.empty(); rest = reader.rest()) {
      const auto type = reader.take_le<FrameType>();
      const ByteView payload = reader.take(reader.take_le<std::uint32_t>());
      reader.take(sizeof(Digest) + (key ? sizeof(Signature) : 0));
      frames.write(type, payload);
    }
  });
  append(sealed.bytes, rest);
  return sealed;
}

std::optional<PublicKey> reseal_store(StoreObjects& objects) {
  if (!objects.contains(kChainKey)) return std::nullopt;
  Sealed sealed = reseal_envelope(ObjectKind::chain, objects[kChainKey], [&](Bytes& body) {
    Chain chain = decode_chain(body);
    StoreResealer(objects).reseal_records(chain.records);
    body = encode_chain(chain);
  });
  objects[kChainKey] = std::move(sealed.bytes);
  return sealed.trust;
}

}  // namespace pulsepack::fuzz
