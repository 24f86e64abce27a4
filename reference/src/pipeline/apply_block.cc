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

CheckedChange checked(const CodedBlock& coded, const BlockChange& change, const Xxh3& found) {
  if (found.checksum != coded.result_checksum)
    fail(ErrorClass::mismatch, "block {} decodes to bytes that do not match its checksum", coded.block);
  return {change, found};
}

}  // namespace

CheckedChange apply_coded_block(const CodedBlock& coded, ByteView payload, ByteView base,
                                MutableByteView block) {
  const BlockChange change = decoder_of_thread().apply(coded.encoding, payload, base, block);
  return checked(coded, change, xxh3_of(block));
}

std::optional<CheckedChange> check_sparse_change(const CodedBlock& coded, ByteView payload, ByteView base,
                                                 unsigned width) {
  const std::optional<BlockChange> change = decoder_of_thread().read_change(coded.encoding, payload, base);
  if (!change || !change->is_sparse(width, base.size())) return std::nullopt;
  return checked(coded, *change, kernels().checksum_changed(base, width, change->positions, change->values));
}

std::optional<DeviceEdit> edit_of_coded_block(const CodedBlock& coded, ByteView payload,
                                              std::size_t block_size, EditRoom& room) {
  // So many changes would take longer to send than the block.
  if (payload.size() > block_size / 8 + 64) return std::nullopt;
  std::optional<EditTask> task;
  if (coded.encoding == BlockEncoding::residual)
    task = room.add(decoder_of_thread().read_residual(payload, block_size));
  if (coded.encoding == BlockEncoding::overwrite)
    task = room.add(decoder_of_thread().read_overwrite(payload, block_size));
  return task ? std::optional(DeviceEdit{*task, coded.result_checksum}) : std::nullopt;
}

}  // namespace pulsepack
