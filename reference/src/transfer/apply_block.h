// Decodes one coded block, with the checks that go around the codec.
#pragma once

#include "format/edge.h"

namespace pulsepack {

// `block` holds the base, whose checksum the caller has compared, if the encoding needs one. Throws
// `mismatch` unless the result has its checksum. Thread-safe.
void apply_coded_block(const CodedBlock& coded, ByteView payload, MutableByteView block);

}  // namespace pulsepack
