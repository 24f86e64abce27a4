// Decodes one coded block, with the checks that go around the codec.
#pragma once

#include "codec/block_change.h"
#include "format/edge.h"

namespace pulsepack {

// As BlockDecoder::apply(), but throws `mismatch` unless the result has its checksum. Thread-safe.
BlockChange apply_coded_block(const CodedBlock& coded, ByteView payload, ByteView base,
                              MutableByteView block);

// Checks an `overwrite` without making its result. Returns nothing, and checks nothing, if the block has
// another encoding or its change is not sparse at this width.
std::optional<BlockChange> check_sparse_overwrite(const CodedBlock& coded, ByteView payload, ByteView base,
                                                  unsigned width);

}  // namespace pulsepack
