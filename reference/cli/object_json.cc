#include "object_json.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/sha256.h"
#include "checkpoint/local_checkpoint.h"
#include "format/chain.h"
#include "format/envelope.h"
#include "format/frames.h"
#include "format/layout_pages.h"
#include "format/manifest.h"
#include "loco_json.h"

namespace pulsepack::cli {
namespace {

template <typename Values, typename Convert>
Json json_list(const Values& values, const Convert& convert) {
  Json list = Json::array();
  for (const auto& value : values) list.push_back(convert(value));
  return list;
}

Json kind_json(ObjectKind kind) {
  std::string name(name_of(kind));
  std::ranges::replace(name, ' ', '_');
  return name;
}

Json ref_json(const ObjectRef& ref) {
  return {{"key", ref.key}, {"size", ref.size}, {"sha256", ref.sha256.hex()}};
}

Json page_json(const Page& page) {
  return page.stored ? ref_json(*page.stored) : Json{{"inlined", true}, {"size", page.size()}};
}

Json file_json(const FileEntry& file) {
  const char* kind = file.kind == FileKind::opaque        ? "opaque"
                     : file.kind == FileKind::safetensors ? "safetensors"
                                                          : "empty_directory";
  Json json = {{"path", file.path}, {"kind", kind}, {"own_size", file.own_size}};
  for (const Segment& segment : file.segments)
    json["segments"].push_back({{"offset", segment.offset}, {"size", segment.size}});
  return json;
}

Json tensor_json(const TensorEntry& tensor) {
  return {{"name", tensor.name}, {"dtype", tensor.dtype},   {"shape", tensor.shape},
          {"file", tensor.file}, {"offset", tensor.offset}, {"size", tensor.size}};
}

template <typename Entry>
std::vector<Entry> page_entries(ByteView object) {
  std::vector<Entry> entries;
  decode_page(object, entries);
  return entries;
}

// Counts coded blocks and their bytes by encoding.
class EncodingTally {
 public:
  void add(std::span<const CodedBlock> blocks) {
    for (const CodedBlock& coded : blocks) {
      ++totals_[coded.encoding].first;
      totals_[coded.encoding].second += coded.payload_size;
    }
  }

  Json json() const {
    constexpr std::array kNames = {"", "dense", "dense_xor", "overwrite", "residual"};
    return json_list(totals_, [&](const auto& total) {
      return Json{{"encoding", kNames.at(static_cast<std::size_t>(total.first))},
                  {"blocks", total.second.first},
                  {"size", total.second.second}};
    });
  }

 private:
  std::map<BlockEncoding, std::pair<std::uint64_t, std::uint64_t>> totals_;
};

Json pack_index_json(const PackIndex& index) {
  EncodingTally tally;
  tally.add(index.blocks);
  return {{"runs", index.chunks.size()}, {"encodings", tally.json()}};
}

Json records_json(const RecordList& records) {
  const auto page = [](const ChainPageRef& ref) {
    return Json{{"key", ref.page.key},
                {"level", ref.level},
                {"lowest_step", number_of(ref.bounds.lowest_step)},
                {"highest_step", number_of(ref.bounds.highest_step)}};
  };
  const auto edge = [](const EdgeRecord& record) {
    return Json{{"base_serial", record.base}, {"key", record.root.key}, {"total_size", record.total_size}};
  };
  const auto step = [&](const StepRecord& record) {
    return Json{{"serial", record.serial},
                {"step", number_of(record.step)},
                {"abandoned", record.abandoned},
                {"manifest", ref_json(record.manifest)},
                {"edges", json_list(record.edges, edge)}};
  };
  return {{"pages", json_list(records.pages, page)}, {"steps", json_list(records.steps, step)}};
}

Json chain_json(ByteView object, const std::optional<PublicKey>& trust) {
  const Envelope envelope = open_envelope(ObjectKind::chain, object, trust);
  const Chain chain = decode_chain(envelope.body);
  Json json = {
      {"run", envelope.identity.run.hex()},
      {"epoch", chain.epoch},
      {"generation", chain.generation},
      {"sweep_floor", chain.sweep_floor},
      {"keys", json_list(envelope.identity.keys, [](const KeyGrant& grant) { return grant.key.hex(); })}};
  json.update(records_json(chain.records));
  return json;
}

Json manifest_json(const Manifest& manifest) {
  Json json = {{"run", manifest.run.hex()},
               {"step", number_of(manifest.step)},
               {"parent", manifest.parent ? Json(manifest.parent->hex()) : Json()},
               {"checkpoint_size", manifest.size},
               {"published_at", manifest.published_at},
               {"metadata", manifest.metadata}};
  add_digests(json, manifest.digests);
  json["file_pages"] = json_list(manifest.file_pages, page_json);
  json["tensor_pages"] = json_list(manifest.tensor_pages, page_json);
  json["digest_pages"] = json_list(manifest.digest_pages, page_json);
  return json;
}

Json edge_json(const Edge& edge) {
  const auto pack_json = [](const Pack& pack) {
    return Json{{"key", pack.key},
                {"size", pack.size},
                {"first_block", pack.first_block},
                {"last_block", pack.last_block},
                {"index", pack.index.stored ? page_json(pack.index)
                                            : pack_index_json(decode_pack_index(pack.index.inlined))}};
  };
  return {{"target", edge.target.hex()},
          {"base", edge.base ? Json(edge.base->hex()) : Json()},
          {"block_count", edge.block_count},
          {"spans", edge.spans.size()},
          {"packs", json_list(edge.packs, pack_json)}};
}

Json body_json(ObjectKind kind, ByteView object, const std::optional<PublicKey>& trust) {
  const auto item_json = [](const ItemDigest& item) {
    return Json{{"hash", item.hash.hex()}, {"checksum", fmt::format("{:016x}", item.checksum)}};
  };
  switch (kind) {
    case ObjectKind::chain:
      return chain_json(object, trust);
    case ObjectKind::chain_page:
      return records_json(decode_chain_page(object));
    case ObjectKind::manifest:
      return manifest_json(decode_manifest(object));
    case ObjectKind::file_page:
      return {{"files", json_list(page_entries<FileEntry>(object), file_json)}};
    case ObjectKind::tensor_page:
      return {{"tensors", json_list(page_entries<TensorEntry>(object), tensor_json)}};
    case ObjectKind::digest_page:
      return {{"items", json_list(page_entries<ItemDigest>(object), item_json)}};
    case ObjectKind::anchor:
    case ObjectKind::delta:
      return edge_json(decode_edge(object, kind));
    case ObjectKind::pack_index:
      return pack_index_json(decode_pack_index(object));
    case ObjectKind::pack:
      return Json::object();
    default:
      fail(ErrorClass::unsupported, "object kind {} is not one that this command shows",
           static_cast<int>(kind));
  }
}

}  // namespace

Json object_json(ByteView object, const std::optional<PublicKey>& trust) {
  const ObjectKind kind = kind_of(object);
  if (trust && kind != ObjectKind::chain && !is_loco_kind(kind)) {
    fail(ErrorClass::untrusted,
         "a {} has no signature of its own; `pulsepack verify` checks it through its chain", name_of(kind));
  }
  Json json = {{"kind", kind_json(kind)},
               {"version", kFormatVersion},
               {"size", object.size()},
               {"sha256", sha256(object).hex()}};
  json.update(is_loco_kind(kind) ? loco_json(object, trust) : body_json(kind, object, trust));
  return json;
}

Json delta_file_json(ByteSource source, const std::optional<PublicKey>& trust) {
  FrameReader frames(std::move(source), trust);
  const DeltaBegin begin = decode_begin(frames.next().payload);
  std::vector<FileEntry> files;
  EncodingTally tally;
  Frame frame = frames.next();
  for (; frame.type != FrameType::end; frame = frames.next()) {
    if (frame.type == FrameType::files) decode_page(frame.payload, files);
    if (frame.type == FrameType::chunk) tally.add(decode_chunk(frame.payload, 0).blocks);
  }
  Json json = {{"kind", kind_json(ObjectKind::delta_file)},
               {"version", kFormatVersion},
               {"signed_by", frames.signer() ? Json(frames.signer()->hex()) : Json()},
               {"single_file", begin.single_file},
               {"same_tensors", begin.same_tensors}};
  add_digests(json, decode_end(frame.payload).digests);
  json["files"] = json_list(files, file_json);
  json["encodings"] = tally.json();
  return json;
}

Json safetensors_json(const fs::path& file) {
  const LocalCheckpoint checkpoint(file);
  const Layout& layout = checkpoint.layout();
  if (layout.files().front().kind != FileKind::safetensors) {
    fail(ErrorClass::malformed, "it is neither a pulsepack object nor a safetensors file");
  }
  return {{"kind", "safetensors"},
          {"size", layout.total_size()},
          {"header_size", layout.files().front().own_size},
          {"tensors", json_list(layout.tensors(), tensor_json)}};
}

}  // namespace pulsepack::cli
