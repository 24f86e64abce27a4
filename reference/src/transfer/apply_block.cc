#include "transfer/apply_block.h"

#include "base/fail.h"
#include "codec/block_decoder.h"
#include "kernels/checksum.h"

namespace pulsepack {

BlockChange apply_coded_block(const CodedBlock& coded, ByteView payload, ByteView base,
                              MutableByteView block) {
  thread_local BlockDecoder decoder;
  const BlockChange change = decoder.apply(coded.encoding, payload, base, block);
  if (checksum(block) != coded.result_checksum) {
    fail(ErrorClass::mismatch, "block {} decodes to bytes that do not match its checksum", coded.block);
  }
  return change;
}

}  // namespace pulsepack
