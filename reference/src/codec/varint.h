// The sizes and counts inside payloads: LEB128 in its shortest form, of at most three bytes.
#pragma once

#include "base/bytes.h"

namespace pulsepack {

void append_varint(Bytes& to, std::size_t value);
std::size_t take_varint(ByteReader& from);

}  // namespace pulsepack
