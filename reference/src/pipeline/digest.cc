#include "pulsepack/digest.h"

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "checkpoint/file_names.h"
#include "checkpoint/input_use.h"
#include "checkpoint/local_checkpoint.h"
#include "pipeline/block_pass.h"

namespace pulsepack {
namespace {

void mention_uncovered_weights(const Layout& layout, const Runtime& runtime) {
  std::vector<std::string> paths;
  for (const FileEntry& file : layout.files()) {
    if (file.kind == FileKind::opaque && has_tensor_format(file.path)) paths.push_back(file.path);
  }
  if (paths.empty()) return;
  notify(runtime, NoticeKind::left_out,
         fmt::format("only the checkpoint digest covers {}, since digests of weights see only safetensors",
                     list_some(paths, 1)));
}

}  // namespace

Digests digest_checkpoint(const fs::path& checkpoint, const InputOptions& input, const Runtime& runtime,
                          DigestScheme scheme) {
  LocalCheckpoint local(checkpoint, LocalCheckpoint::Purpose::inspect, input);
  InputUse(input).note(local).report(runtime);
  mention_uncovered_weights(local.layout(), runtime);
  Workers workers(runtime);
  return digests_of(scheme, local.layout(), hash_items(local, scheme, workers));
}

bool covers_tensors(const Digests& digests) {
  return digests.weights != digests_of(digests.weights.scheme(), Layout(), {}).weights;
}

Digest flat_digest(const fs::path& checkpoint, const InputOptions& input, const Runtime& runtime) {
  LocalCheckpoint local(checkpoint, LocalCheckpoint::Purpose::inspect, input);
  InputUse(input).note(local).report(runtime);
  const Layout& layout = local.layout();
  if (layout.tensors().empty()) {
    fail(ErrorClass::usage, "{} has no tensors in safetensors files; compare its checkpoint digest instead",
         quote(checkpoint.native()));
  }
  mention_uncovered_weights(layout, runtime);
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
