#include "object_json.h"

#include <flatbuffers/minireflect.h>

#include <nlohmann/json.hpp>

#include "base/sha256.h"
#include "chain_generated.h"
#include "checkpoint/local_checkpoint.h"
#include "delta_file_generated.h"
#include "edge_generated.h"
#include "format/chain.h"
#include "format/envelope.h"
#include "format/flat.h"
#include "format/frames.h"
#include "format/layout_pages.h"
#include "format/manifest.h"
#include "loco/entries.h"
#include "loco/packs.h"
#include "loco_generated.h"
#include "manifest_generated.h"

namespace pulsepack::cli {
namespace {

using flatbuffers::ElementaryType;
using flatbuffers::TypeTable;

Json body_json(ObjectKind kind, ByteView object, const std::optional<PublicKey>& trust = {});
Json page_body_json(ObjectKind kind, ByteView page, const features::Names& named);

// "DenseXor" and "dense xor" become "dense_xor".
std::string snake_case(std::string_view name) {
  std::string text;
  for (const unsigned char c : name) {
    if (c == ' ' || (std::isupper(c) != 0 && !text.empty())) text += '_';
    if (c != ' ') text += static_cast<char>(std::tolower(c));
  }
  return text;
}

Json page_json(const Json& page, const features::Names& named) {
  if (!page["stored"].is_null()) return page["stored"];
  const auto object = page["inlined"].get<Bytes>();
  const ObjectKind kind = kind_of(object);
  // Other kinds hold pages themselves, and could nest without end.
  if (kind != ObjectKind::pack_index && (kind < ObjectKind::file_page || kind > ObjectKind::digest_page))
    fail(ErrorClass::malformed, "a {} is inlined as a page", name_of(kind));
  Json json = {{"inlined", true}, {"size", object.size()}};
  json.update(page_body_json(kind, object, named));
  return json;
}

// The few fields that `inspect` does not show as the schema has them (docs/reference/conventions.md).
void reshape(const TypeTable* type, Json& json, const features::Names& named) {
  const auto move_field = [&](const char* from, const char* to) {
    Json value = std::move(json[from]);
    json.erase(from);
    json[to] = std::move(value);
  };
  const auto count_list = [&](const char* name, const char* list_name) {
    json[list_name] = std::exchange(json[name], json[name].size());
  };
  if (type == fb::PageTypeTable()) {
    json = page_json(json, named);
  } else if (type == fb::EdgeRecordTypeTable() || type == fb::ChainPageRefTypeTable()) {
    json["key"] = Json(json[type == fb::EdgeRecordTypeTable() ? "root" : "page"]["key"]);
  } else if (type == fb::ManifestTypeTable()) {
    move_field("size", "checkpoint_size");
    for (const char* name : {"weights_digest", "checkpoint_digest"})
      json[name] = ContentDigest{Digest::from_hex(json[name].get<std::string>()).value().bytes}.hex();
    for (const Json& entry : std::exchange(json["metadata"], Json::object()))
      json["metadata"][entry["key"].get<std::string>()] = entry["value"];
  } else if (type == fb::EdgeTypeTable()) {
    count_list("spans", "span_list");
  } else if (type == fb::PackIndexTypeTable()) {
    count_list("runs", "chunks");
  } else if (type == fb::EntryPackTypeTable()) {
    const loco::EntryPack pack{{}, json["payload_sizes"].get<std::vector<std::uint32_t>>()};
    json.update({{"size", pack.size()}, {"blocks", pack.payload_sizes.size()}});
  } else if (type == fb::RoundTypeTable()) {
    for (const char* name : {"lr", "mu"}) json[name] = std::bit_cast<float>(json[name].get<std::uint32_t>());
  } else if (type == fb::SnapshotTypeTable()) {
    move_field("theta", "theta_packs");
    move_field("momentum", "momentum_packs");
    move_field("error", "error_packs");
    const auto object = json["contribution"].get<Bytes>();
    json["contribution"] = object.empty() ? Json() : body_json(ObjectKind::contribution, object);
  }
}

// Builds JSON while FlatBuffers walks a verified buffer by its schema. Unlike FlatBufferToString, it shows
// absent fields, gives hashes in hex, and stops if shared strings and vectors expand too far.
class JsonVisitor final : public flatbuffers::IterationVisitor {
 public:
  JsonVisitor(FlatReader& reader, const features::Names& named, const TypeTable* type, Json& root)
      : reader_(reader), named_(named), next_{&root, type} {}

  // As IterateObject, but a field that does not count is absent.
  // NOLINTBEGIN(misc-no-recursion): no type of the schema contains itself
  void visit_table(const std::uint8_t* table, const TypeTable& type) {
    StartSequence();
    for (std::size_t id = 0; id < type.num_elems; ++id) {
      const FlatField field = field_of(type, id);
      const std::uint8_t* bytes =
          field_counts(type, field, named_)
              ? reinterpret_cast<const flatbuffers::Table*>(table)->GetAddressOf(field.slot)
              : nullptr;
      Field(id, 0, field.base, field.is_vector, field.type, type.names[id], bytes);
      if (bytes != nullptr)
        field.is_vector ? visit_vector(target_of(bytes), field) : visit_value(bytes, field);
    }
    EndSequence();
  }

  void Field(std::size_t, std::size_t, ElementaryType base, bool is_vector, const TypeTable* type,
             const char* name, const std::uint8_t* bytes) override {
    next_ = {&(*open_.back().json)[name], type, bytes, name};
    if (is_vector) {
      *next_.json = Json::array();
    } else if (bytes == nullptr && base < flatbuffers::ET_STRING) {
      // Every scalar of the schema defaults to zero.
      alignas(std::uint64_t) constexpr std::array<std::uint8_t, 8> kZero{};
      flatbuffers::IterateValue(base, kZero.data(), type, nullptr, -1, this);
    }
  }
  void Element(std::size_t, ElementaryType base, const TypeTable* type, const std::uint8_t* bytes) override {
    reader_.charge(flatbuffers::InlineSize(base, type));
    next_ = {&open_.back().json->emplace_back(), type, bytes};
  }

  void StartVector() override { open_.push_back(next_); }
  void EndVector() override { open_.pop_back(); }
  void StartSequence() override { open_.push_back(next_); }
  void EndSequence() override {
    const Value& done = open_.back();
    if (done.type == fb::HashTypeTable() || done.type == fb::IdTypeTable()) {
      *done.json = to_hex({done.bytes, flatbuffers::InlineSize(flatbuffers::ET_SEQUENCE, done.type)});
    } else {
      reshape(done.type, *done.json, named_);
    }
    open_.pop_back();
  }

  void Bool(bool value) override { set(value); }
  void Char(std::int8_t value, const char* name) override { set(value, name); }
  void UChar(std::uint8_t value, const char* name) override { set(value, name); }
  void Short(std::int16_t value, const char* name) override { set(value, name); }
  void UShort(std::uint16_t value, const char* name) override { set(value, name); }
  void Int(std::int32_t value, const char* name) override { set(value, name); }
  void UInt(std::uint32_t value, const char* name) override { set(value, name); }
  void Long(std::int64_t value) override { set(value); }
  void ULong(std::uint64_t value) override {
    set(next_.name.ends_with("checksum") ? Json(fmt::format("{:016x}", value)) : Json(value));
  }
  void Float(float value) override { set(value); }
  void Double(double value) override { set(value); }
  void String(const flatbuffers::String* value) override {
    reader_.charge(value->size());
    set(value->str());
  }

 private:
  struct Value {
    Json* json = nullptr;
    const TypeTable* type = nullptr;
    const std::uint8_t* bytes = nullptr;
    std::string_view name;
  };

  static const std::uint8_t* target_of(const std::uint8_t* pointer) {
    return pointer + flatbuffers::ReadScalar<flatbuffers::uoffset_t>(pointer);
  }

  void visit_value(const std::uint8_t* bytes, const FlatField& field) {
    if (field.is_table()) return visit_table(target_of(bytes), *field.type);
    flatbuffers::IterateValue(field.base, bytes, field.type, nullptr, -1, this);
  }

  void visit_vector(const std::uint8_t* start, const FlatField& field) {
    const auto& vector = *reinterpret_cast<const flatbuffers::Vector<std::uint8_t>*>(start);
    StartVector();
    for (std::size_t i = 0; i < vector.size(); ++i) {
      const std::uint8_t* bytes = vector.Data() + i * flatbuffers::InlineSize(field.base, field.type);
      Element(i, field.base, field.type, bytes);
      visit_value(bytes, field);
    }
    EndVector();
  }
  // NOLINTEND(misc-no-recursion)

  void set(Json value, const char* enum_name = nullptr) const {
    *next_.json = enum_name != nullptr ? Json(snake_case(enum_name)) : std::move(value);
  }

  FlatReader& reader_;
  const features::Names& named_;
  Value next_;
  std::vector<Value> open_;  // the tables, structs and vectors around `next_`
};

template <typename Root>
Json flat_json(ByteView buffer, const features::Names& named = {}) {
  FlatReader reader(buffer);
  Json json;
  JsonVisitor(reader, named, Root::MiniReflectTypeTable(), json)
      .visit_table(reinterpret_cast<const std::uint8_t*>(&reader.root<Root>(named)),
                   *Root::MiniReflectTypeTable());
  return json;
}

template <typename Root, typename Entry>
Json entries_json(ByteView page) {
  std::vector<Entry> entries;
  decode_page(page, entries);
  return flat_json<Root>(page.subspan(kHeaderSize));
}

Json page_body_json(ObjectKind kind, ByteView page, const features::Names& named) {
  if (kind != ObjectKind::file_page) return body_json(kind, page);
  std::vector<FileEntry> files;
  decode_page(page, files, features::has(named, features::kSegments));
  return flat_json<fb::FilePage>(page.subspan(kHeaderSize), named);
}

// Only a manifest says whether a page's segments count. Without one, they are shown if they could.
Json lone_file_page_json(ByteView page) {
  try {
    return page_body_json(ObjectKind::file_page, page, {features::kSegments});
  } catch (const Error&) {
    return page_body_json(ObjectKind::file_page, page, {});
  }
}

// Adds the entries of a file page or a tensor page to those of the pages before it.
void append_entries(Json& json, const Json& body) {
  for (const Json& entry : body.front()) json[body.begin().key()].push_back(entry);
}

Json delta_page_json(ByteView page, bool has_segments) {
  std::vector<FileEntry> files;
  decode_delta_page(page, files, has_segments);
  Json json = flat_json<fb::FilePage>(page.subspan(kHeaderSize), features::of_layout(has_segments));
  for (Json& file : json["files"]) file["plain_hash"] = nullptr;
  return json;
}

// Counts coded blocks and their bytes by encoding.
class EncodingTally {
 public:
  EncodingTally& add(std::span<const CodedBlock> blocks) {
    for (const CodedBlock& coded : blocks) {
      auto& [count, size] = totals_[static_cast<fb::BlockEncoding>(coded.encoding)];
      ++count;
      size += coded.payload_size;
    }
    return *this;
  }

  Json json() const {
    Json list = Json::array();
    for (const auto& [encoding, total] : totals_) {
      list.push_back({{"encoding", snake_case(fb::EnumNameBlockEncoding(encoding))},
                      {"blocks", total.first},
                      {"size", total.second}});
    }
    return list;
  }

 private:
  std::map<fb::BlockEncoding, std::pair<std::uint64_t, std::uint64_t>> totals_;
};

Json signer_json(const std::optional<PublicKey>& key) { return key ? Json(key->hex()) : Json(); }

Json chain_json(ByteView object, const std::optional<PublicKey>& trust) {
  const Envelope envelope = open_envelope(ObjectKind::chain, object, trust);
  const Chain chain = decode_chain(envelope.body);
  Json json = {{"run", envelope.identity.run.hex()}, {"keys", Json::array()}};
  for (const KeyGrant& grant : envelope.identity.keys) json["keys"].push_back(grant.key.hex());
  json.update(flat_json<fb::Chain>(envelope.body, chain.write_features));
  return json;
}

template <typename Root>
Json loco_json(ByteView object, const loco::Origin& origin) {
  Json json = {{"run", origin.run.hex()}, {"signed_by", signer_json(origin.signer)}};
  json.update(flat_json<Root>(open_envelope(kind_of(object), object, std::nullopt).body));
  return json;
}

// `bundle` is a contribution, with its packs after it or without.
Json contribution_json(ByteView bundle, loco::Trust trust) {
  const ByteView object = loco::root_of_bundle(bundle);
  const loco::ContributionRoot root = loco::decode_contribution(object, trust);
  Json json = loco_json<fb::Contribution>(object, root.origin);
  json["gate"] = name_of(root.gate);
  if (object.size() < bundle.size())
    json["entries"] = loco::count_entries(loco::payloads_of(root.packs, bundle.subspan(object.size())));
  return json;
}

// Each kind goes through its decoder first, so nothing is shown that a reader would refuse.
Json body_json(ObjectKind kind, ByteView object, const std::optional<PublicKey>& trust) {
  const loco::Trust keys = trust ? loco::Trust(&*trust, 1) : loco::Trust();
  switch (kind) {
    case ObjectKind::chain:
      return chain_json(object, trust);
    case ObjectKind::chain_page:
      // A lone page does not say which features its chain names.
      decode_chain_page(object, {features::kOrigin});
      return flat_json<fb::ChainPage>(body_of(object, kind), {features::kOrigin});
    case ObjectKind::manifest:
      return flat_json<fb::Manifest>(body_of(object, kind),
                                     features::of_layout(decode_manifest(object).has_segments));
    case ObjectKind::file_page:
      return lone_file_page_json(object);
    case ObjectKind::tensor_page:
      return entries_json<fb::TensorPage, TensorEntry>(object);
    case ObjectKind::digest_page:
      return entries_json<fb::DigestPage, ItemDigest>(object);
    case ObjectKind::anchor:
    case ObjectKind::delta:
      return flat_json<fb::Edge>(body_of(object, kind), decode_edge(object, kind).loan
                                                            ? features::Names{features::kOrigin}
                                                            : features::Names{});
    case ObjectKind::pack_index: {
      Json json = {{"encodings", EncodingTally().add(decode_pack_index(object).blocks).json()}};
      json.update(flat_json<fb::PackIndex>(body_of(object, kind)));
      return json;
    }
    case ObjectKind::pack:
      return Json::object();
    case ObjectKind::contribution:
      return contribution_json(object, keys);
    case ObjectKind::round:
      return loco_json<fb::Round>(object, loco::decode_round(object, keys).origin);
    case ObjectKind::snapshot:
      return loco_json<fb::Snapshot>(object, loco::decode_snapshot(object, keys).origin);
    default:
      fail(ErrorClass::unsupported, "object kind {} is not one that this command shows",
           static_cast<int>(kind));
  }
}

}  // namespace

Json object_json(ByteView object, const std::optional<PublicKey>& trust) {
  const ObjectKind kind = kind_of(object);
  const bool has_envelope = kind == ObjectKind::chain || kind == ObjectKind::contribution ||
                            kind == ObjectKind::round || kind == ObjectKind::snapshot;
  if (trust && !has_envelope) {
    fail(ErrorClass::untrusted,
         "a {} has no signature of its own; `pulsepack verify` checks it through its chain", name_of(kind));
  }
  Json json = {{"kind", snake_case(name_of(kind))},
               {"version", kFormatVersion},
               {"size", object.size()},
               {"sha256", sha256(object).hex()}};
  json.update(body_json(kind, object, trust));
  return json;
}

Json delta_file_json(ByteSource source, const std::optional<PublicKey>& trust) {
  FrameReader frames(std::move(source), trust);
  Json json = {
      {"kind", "delta_file"}, {"version", kFormatVersion}, {"signed_by", signer_json(frames.signer())}};
  Frame frame = frames.next();
  const bool has_segments = decode_begin(frame.payload).has_segments;
  json.update(flat_json<fb::DeltaBegin>(frame.payload));
  json["files"] = Json::array();
  EncodingTally tally;
  for (frame = frames.next(); frame.type != FrameType::end; frame = frames.next()) {
    if (frame.type == FrameType::files) append_entries(json, delta_page_json(frame.payload, has_segments));
    if (frame.type == FrameType::tensors)
      append_entries(json, body_json(ObjectKind::tensor_page, frame.payload));
    if (frame.type == FrameType::chunk) tally.add(decode_chunk(frame.payload, 0).blocks);
  }
  decode_end(frame.payload);
  json.update(flat_json<fb::DeltaEnd>(frame.payload));
  json["encodings"] = tally.json();
  return json;
}

Json safetensors_json(const fs::path& file) {
  const LocalCheckpoint checkpoint(file);
  const Layout& layout = checkpoint.layout();
  if (layout.files().front().kind != FileKind::safetensors) {
    fail(ErrorClass::malformed, "it is neither a pulsepack object nor a safetensors file");
  }
  Json json = {{"kind", "safetensors"},
               {"size", layout.total_size()},
               {"header_size", layout.files().front().own_size},
               {"tensors", Json::array()}};
  for (const Bytes& page : encode_tensor_pages(layout.tensors()))
    append_entries(json, body_json(ObjectKind::tensor_page, page));
  return json;
}

}  // namespace pulsepack::cli
