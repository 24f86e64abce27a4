#include "publish/step_source.h"

#include "transfer/edge_writer.h"
#include "transfer/replay.h"

namespace pulsepack {

LocalStepSource::LocalStepSource(Checkpoint& checkpoint, ItemSet items, const EncodingOptions& encoding,
                                 Workers& workers, Renumber renumber)
    : checkpoint_(checkpoint),
      items_(std::move(items)),
      encoding_(encoding),
      workers_(workers),
      renumber_(std::move(renumber)) {}

std::vector<ItemDigest> LocalStepSource::hash_items() {
  std::vector<ItemDigest> digests = visit_blocks(layout(), items_, checkpoint_, workers_, {"comparing"});
  check_unchanged();
  return digests;
}

PackedBlocks LocalStepSource::pack_blocks(const PackJob& job, Attempt& attempt) {
  const Spans spans = job.base ? job.base->spans : Spans();
  std::unique_ptr<BlockSource> base;
  if (job.local_base != nullptr) {
    base = std::make_unique<MappedSource>(*job.local_base, spans);
  } else if (job.base) {
    base = std::make_unique<Replay>(attempt.store(),
                                    ReplayInput{job.base->path, &layout(), spans, job.base->block_count},
                                    workers_.runtime());
  }
  EdgeWriter writer(attempt, job.kind(), job.step);
  EncodeResult encoded = encode_blocks({layout(), items_, checkpoint_, spans, base.get()}, encoding_,
                                       workers_, [&](CodedBlock coded, ByteView payload) {
                                         if (renumber_) renumber_(coded);
                                         writer.add(coded, payload);
                                       });
  check_unchanged();
  if (job.check) job.check(encoded);
  return {std::move(encoded), writer.finish_packs()};
}

}  // namespace pulsepack
