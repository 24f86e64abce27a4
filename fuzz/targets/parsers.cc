// The input is one object, whose kind picks the parser, or else a safetensors header. What a parser accepts
// must come back the same from the encoder.
#include "chain_generated.h"
#include "checkpoint/safetensors.h"
#include "edge_generated.h"
#include "format/chain.h"
#include "format/flat_schema.h"
#include "format/frames.h"
#include "format/layout_pages.h"
#include "format/manifest.h"
#include "harness.h"
#include "manifest_generated.h"
#include "reseal.h"

namespace pulsepack::fuzz {
namespace {

template <typename Decode, typename Encode>
void check_rewrite(ByteView object, const Decode& decode, const Encode& encode) {
  const auto value = decode(object);
  require_success([&] { require(decode(encode(value)) == value, "an object survives being rewritten"); });
}

// The generated verifier knows every field, so it is a second opinion where every feature is named.
template <typename Root>
void check_verifier(ByteView body) {
  const Bytes aligned(body.begin(), body.end());
  const flatbuffers::TypeTable& type = *Root::MiniReflectTypeTable();
  const features::Names all{features::kSegments, features::kTags, features::kFileMilestones,
                            features::kSettings, features::kOrigin};
  if (!is_valid_flat(aligned, type, all)) return;
  require(is_valid_flat(aligned, type, {}), "what is valid with features is valid without");
  require(flatbuffers::Verifier(aligned.data(), aligned.size()).VerifyBuffer<Root>(nullptr),
          "the generated verifier accepts what ours does");
}

template <typename Entry>
std::vector<Entry> check_page(ByteView object, std::vector<Bytes> (*encode)(std::span<const Entry>),
                              auto... has_segments) {
  std::vector<Entry> entries;
  decode_page(object, entries, has_segments...);
  std::vector<Entry> again;
  require_success([&] {
    for (const Bytes& page : encode(entries)) decode_page(page, again, has_segments...);
  });
  require(again == entries, "a page survives being rewritten");
  return entries;
}

void check_chain_object(ByteView object) {
  refusal_of([&] { open_envelope(ObjectKind::chain, object, std::nullopt); });
  const Sealed sealed = reseal_envelope(ObjectKind::chain, object);
  const Envelope envelope = open_envelope(ObjectKind::chain, sealed.bytes, sealed.trust);
  check_verifier<fb::Chain>(envelope.body);
  // The encoder names only the features that are in use, in its own order.
  const auto decode = [](ByteView body) {
    Chain chain = decode_chain(body);
    for (const char* name :
         {features::kTags, features::kFileMilestones, features::kSettings, features::kOrigin})
      std::erase(chain.write_features, name);
    return chain;
  };
  check_rewrite(envelope.body, decode, encode_chain);
}

// The input is the size of the data as a u64, and then the JSON. The length before the JSON is redone.
void check_safetensors(ByteView input) {
  refusal_of([&] { parse_safetensors_header(input, input.size()); });
  ByteReader reader(input);
  const std::uint64_t data_size = reader.take_le<std::uint64_t>() % (std::uint64_t{1} << 62);
  Bytes header;
  append_le<std::uint64_t>(header, reader.rest().size());
  append(header, reader.rest());
  const std::vector<TensorEntry> tensors = parse_safetensors_header(header, header.size() + data_size);

  std::uint64_t end = 0;
  for (const TensorEntry& tensor : tensors) {
    require(tensor.offset == end && tensor.size <= data_size - end, "tensors follow each other");
    end += tensor.size;
  }
  require(end == data_size, "tensors cover the data");
  const FileEntry file{"model.safetensors", FileKind::safetensors, header.size()};
  const Layout layout = Layout::from_unsorted({file}, tensors);
  require_success([&] {
    const Bytes written = safetensors_header(tensors);
    const auto again = parse_safetensors_header(written, written.size() + data_size);
    require(Layout::from_unsorted({file}, again) == layout, "a header survives being rewritten");
  });
}

void fuzz_parsers(ByteView object) {
  if (!has_magic(object)) return check_safetensors(object);
  const ObjectKind kind = kind_of(object);
  if (kind == ObjectKind::chain) check_chain_object(object);
  if (kind == ObjectKind::chain_page) {
    const auto decode = [](ByteView bytes) { return decode_chain_page(bytes, {features::kOrigin}); };
    check_rewrite(object, decode, encode_chain_page);
  }
  if (kind == ObjectKind::manifest) {
    check_verifier<fb::Manifest>(body_of(object, kind));
    check_rewrite(object, decode_manifest, encode_manifest);
  }
  if (kind == ObjectKind::pack_index) check_rewrite(object, decode_pack_index, encode_pack_index);
  if (kind == ObjectKind::anchor || kind == ObjectKind::delta) {
    check_verifier<fb::Edge>(body_of(object, kind));
    const auto decode = [&](ByteView bytes) { return decode_edge(bytes, kind); };
    check_rewrite(object, decode, encode_edge);
  }
  if (kind == ObjectKind::digest_page) {
    check_page(
        object, +[](std::span<const ItemDigest> items) { return encode_digest_pages(items); });
  }
  if (kind == ObjectKind::file_page) {
    check_verifier<fb::FilePage>(body_of(object, kind));
    for (const bool has_segments : {false, true})
      const Layout layout(check_page(object, encode_file_pages, has_segments), {});
  }
  if (kind == ObjectKind::tensor_page) {
    const Layout layout({{"a", FileKind::safetensors, 16}, {"b", FileKind::safetensors, 16}},
                        check_page(object, encode_tensor_pages));
  }
}

const Target kParsers("parsers", fuzz_parsers);

}  // namespace
}  // namespace pulsepack::fuzz
