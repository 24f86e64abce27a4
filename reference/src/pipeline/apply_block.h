// Decodes one coded block, with the checks that go around the codec.
#pragma once

#include "codec/block_change.h"
#include "device/device_block.h"
#include "format/edge.h"

namespace pulsepack {

struct CheckedChange {
  BlockChange change;
  Xxh3 sums;  // of the result
};

// As BlockDecoder::apply(), but throws `mismatch` unless the result has its checksum. Thread-safe.
CheckedChange apply_coded_block(const CodedBlock& coded, ByteView payload, ByteView base,
                                MutableByteView block);

// The same check without making the result. Returns nothing, and checks nothing, if that would be slower, or
// if the change is not sparse at this width.
std::optional<CheckedChange> check_sparse_change(const CodedBlock& coded, ByteView payload, ByteView base,
                                                 unsigned width);

// Decodes a sparse block as far as that goes without its base, for a device to apply and check. Returns
// nothing for a dense one, or if the room is full.
std::optional<DeviceEdit> edit_of_coded_block(const CodedBlock& coded, ByteView payload,
                                              std::size_t block_size, EditRoom& room);

}  // namespace pulsepack
