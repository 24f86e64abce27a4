// Decodes one coded block, with the checks that go around the codec.
#pragma once

#include "codec/block_change.h"
#include "format/edge.h"

namespace pulsepack {

// As BlockDecoder::apply(), but throws `mismatch` unless the result has its checksum. Thread-safe.
BlockChange apply_coded_block(const CodedBlock& coded, ByteView payload, ByteView base,
                              MutableByteView block);

}  // namespace pulsepack
