// What all objects share: the header and references (spec/objects.md).
#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"

namespace pulsepack {

inline constexpr std::uint16_t kFormatVersion = 1;
inline constexpr std::size_t kHeaderSize = 16;

enum class ObjectKind : std::uint16_t {
  chain = 1,
  chain_page = 2,
  manifest = 3,
  file_page = 4,
  tensor_page = 5,
  digest_page = 6,
  anchor = 7,
  delta = 8,
  pack_index = 9,
  pack = 10,
  delta_file = 11,
  contribution = 12,
  round = 13,
  snapshot = 14,
};

std::string_view name_of(ObjectKind kind);

Bytes object_header(ObjectKind kind);
bool has_magic(ByteView object);
// The kind that the header gives, which may be one that this release does not know.
ObjectKind kind_of(ByteView object);
// Checks the header, and returns what follows it.
ByteView body_of(ByteView object, ObjectKind expected);

struct ObjectRef {
  std::string key;
  std::uint64_t size = 0;
  Digest sha256;
  bool operator==(const ObjectRef&) const = default;
};

struct Page {
  std::optional<ObjectRef> stored;
  Bytes inlined;

  std::uint64_t size() const { return stored ? stored->size : inlined.size(); }
  bool operator==(const Page&) const = default;
};

}  // namespace pulsepack
