// The input is one object, and the kind in its header picks the parser. What a parser accepts must come
// back the same from the encoder.
#include "format/chain.h"
#include "format/frames.h"
#include "format/layout_pages.h"
#include "format/manifest.h"
#include "harness.h"
#include "reseal.h"

namespace pulsepack::fuzz {
namespace {

template <typename Decode, typename Encode>
void check_rewrite(ByteView object, const Decode& decode, const Encode& encode) {
  const auto value = decode(object);
  require_success([&] { require(decode(encode(value)) == value, "an object survives being rewritten"); });
}

template <typename Entry>
std::vector<Entry> check_page(ByteView object, std::vector<Bytes> (*encode)(std::span<const Entry>)) {
  std::vector<Entry> entries;
  decode_page(object, entries);
  std::vector<Entry> again;
  require_success([&] {
    for (const Bytes& page : encode(entries)) decode_page(page, again);
  });
  require(again == entries, "a page survives being rewritten");
  return entries;
}

void check_chain_object(ByteView object) {
  refusal_of([&] { open_envelope(ObjectKind::chain, object, std::nullopt); });
  const Sealed sealed = reseal_envelope(ObjectKind::chain, object);
  check_rewrite(open_envelope(ObjectKind::chain, sealed.bytes, sealed.trust).body, decode_chain,
                encode_chain);
}

void fuzz_objects(ByteView object) {
  const ObjectKind kind = kind_of(object);
  if (kind == ObjectKind::chain) check_chain_object(object);
  if (kind == ObjectKind::chain_page) check_rewrite(object, decode_chain_page, encode_chain_page);
  if (kind == ObjectKind::manifest) check_rewrite(object, decode_manifest, encode_manifest);
  if (kind == ObjectKind::pack_index) check_rewrite(object, decode_pack_index, encode_pack_index);
  if (kind == ObjectKind::anchor || kind == ObjectKind::delta) {
    const auto decode = [&](ByteView bytes) { return decode_edge(bytes, kind); };
    check_rewrite(object, decode, encode_edge);
  }
  if (kind == ObjectKind::digest_page) check_page(object, encode_digest_pages);
  if (kind == ObjectKind::file_page) {
    const Layout layout(check_page(object, encode_file_pages), {});
  }
  if (kind == ObjectKind::tensor_page) {
    const Layout layout({{"a", FileKind::safetensors, 16}, {"b", FileKind::safetensors, 16}},
                        check_page(object, encode_tensor_pages));
  }
}

const Target kObjects("objects", fuzz_objects);

}  // namespace
}  // namespace pulsepack::fuzz
