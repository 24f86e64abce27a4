#include "pipeline/apply_block.h"

#include "base/fail.h"
#include "codec/block_decoder.h"
#include "kernels/checksum.h"

namespace pulsepack {
namespace {

BlockDecoder& decoder_of_thread() {
  thread_local BlockDecoder decoder;
  return decoder;
}

void check_result(const CodedBlock& coded, std::uint64_t found) {
  if (found != coded.result_checksum)
    fail(ErrorClass::mismatch, "block {} decodes to bytes that do not match its checksum", coded.block);
}

}  // namespace

BlockChange apply_coded_block(const CodedBlock& coded, ByteView payload, ByteView base,
                              MutableByteView block) {
  const BlockChange change = decoder_of_thread().apply(coded.encoding, payload, base, block);
  check_result(coded, checksum(block));
  return change;
}

std::optional<BlockChange> check_sparse_overwrite(const CodedBlock& coded, ByteView payload, ByteView base,
                                                  unsigned width) {
  if (coded.encoding != BlockEncoding::overwrite) return std::nullopt;
  const BlockChange change = decoder_of_thread().read_overwrite(payload, base.size());
  if (!change.is_sparse(width, base.size())) return std::nullopt;
  check_result(coded, kernels().checksum_changed(base, width, change.positions, change.values));
  return change;
}

}  // namespace pulsepack
