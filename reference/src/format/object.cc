#include "format/object.h"

#include <algorithm>

#include "base/fail.h"

namespace pulsepack {
namespace {

constexpr std::array<std::uint8_t, 8> kMagic = {0x89, 'P', 'P', 'K', '\r', '\n', 0x1A, '\n'};

}  // namespace

std::string_view name_of(ObjectKind kind) {
  switch (kind) {
    case ObjectKind::chain:
      return "chain";
    case ObjectKind::chain_page:
      return "chain page";
    case ObjectKind::manifest:
      return "manifest";
    case ObjectKind::file_page:
      return "file page";
    case ObjectKind::tensor_page:
      return "tensor page";
    case ObjectKind::digest_page:
      return "digest page";
    case ObjectKind::anchor:
      return "anchor";
    case ObjectKind::delta:
      return "delta";
    case ObjectKind::pack_index:
      return "pack index";
    case ObjectKind::pack:
      return "pack";
    case ObjectKind::delta_file:
      return "delta file";
    case ObjectKind::contribution:
      return "contribution";
    case ObjectKind::round:
      return "round";
    case ObjectKind::snapshot:
      return "snapshot";
  }
  return "unknown";
}

Bytes object_header(ObjectKind kind) {
  Bytes header(kHeaderSize);
  std::ranges::copy(kMagic, header.begin());
  store_le(&header[8], kind);
  store_le(&header[10], kFormatVersion);
  return header;
}

bool has_magic(ByteView object) {
  return object.size() >= kMagic.size() && std::ranges::equal(object.first(kMagic.size()), kMagic);
}

ObjectKind kind_of(ByteView object) {
  if (object.size() < kHeaderSize || !has_magic(object)) {
    fail(ErrorClass::malformed, "it does not start with a pulsepack header");
  }
  const auto version = load_le<std::uint16_t>(&object[10]);
  if (version != kFormatVersion) {
    fail(ErrorClass::unsupported,
         "it is in format version {}, and this release reads version {}; upgrade pulsepack", version,
         kFormatVersion);
  }
  if (load_le<std::uint32_t>(&object[12]) != 0)
    fail(ErrorClass::malformed, "its header's reserved bytes are not zero");
  return load_le<ObjectKind>(&object[8]);
}

ByteView body_of(ByteView object, ObjectKind expected) {
  const ObjectKind kind = kind_of(object);
  if (kind != expected) {
    fail(ErrorClass::malformed, "its kind is '{}' where '{}' is needed", name_of(kind), name_of(expected));
  }
  return object.subspan(kHeaderSize);
}

}  // namespace pulsepack
