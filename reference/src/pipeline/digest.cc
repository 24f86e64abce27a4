#include "pulsepack/digest.h"

#include "base/sha256.h"
#include "checkpoint/input_use.h"
#include "checkpoint/local_checkpoint.h"
#include "pipeline/block_pass.h"

namespace pulsepack {

Digests digest_checkpoint(const fs::path& checkpoint, const InputOptions& input, const Runtime& runtime) {
  LocalCheckpoint local(checkpoint, LocalCheckpoint::Purpose::inspect, input);
  InputUse(input).note(local).report(runtime);
  Workers workers(runtime);
  return digests_of(local.layout(), hash_items(local, workers));
}

Digest flat_digest(const fs::path& checkpoint, const InputOptions& input, const Runtime& runtime) {
  LocalCheckpoint local(checkpoint, LocalCheckpoint::Purpose::inspect, input);
  InputUse(input).note(local).report(runtime);
  const Layout& layout = local.layout();
  std::uint64_t size = 0;
  for (const TensorEntry& tensor : layout.tensors()) size += tensor.size;
  ProgressMeter meter(runtime, "hashing", size);
  Sha256 hash;
  Bytes scratch;
  // Tensors come first among the blocks, in order of name.
  for (std::uint64_t block = 0; block < layout.items()[layout.item_of_file(0)].first_block; ++block) {
    const ByteView bytes = local.read(block, Workers::grown(scratch, layout.place_of(block).size));
    hash.update(bytes);
    meter.advance(bytes.size());
  }
  local.check_unchanged();
  return hash.finish();
}

}  // namespace pulsepack
