#include "pipeline/step_source.h"

#include "pipeline/edge_writer.h"
#include "pipeline/replay.h"

namespace pulsepack {

DigestTable LocalStepSource::hash_blocks(DigestScheme scheme) {
  DigestTable digests = run_pass(blocks_, checkpoint_, workers_, {.activity = "comparing", .scheme = scheme});
  check_unchanged();
  return digests;
}

PackedBlocks LocalStepSource::pack_blocks(const PackJob& job, Attempt& attempt) {
  // A replay must be asked for every block that it plans.
  Spans spans;
  for (std::uint64_t i = 0; job.base && i < blocks_.size(); ++i) {
    if (const auto base_block = base_block_of(job.base->spans, blocks_[i]))
      append_span(spans, {blocks_[i], 1, *base_block});
  }
  std::unique_ptr<BlockSource> base;
  if (job.local_base != nullptr) {
    base = std::make_unique<MappedSource>(*job.local_base, spans);
  } else if (job.base && !spans.empty()) {
    base = std::make_unique<Replay>(attempt.repository(),
                                    ReplayInput{job.base->path, &layout(), spans, job.base->block_count},
                                    workers_.runtime());
  }
  EdgeWriter writer(attempt, job.kind(), job.step);
  EncodeResult encoded =
      encode_blocks({blocks_, checkpoint_, spans, base.get(), job.scheme, job.takes_plain_hashes}, encoding_,
                    workers_, [&](const CodedBlock& coded, ByteView payload) { writer.add(coded, payload); });
  check_unchanged();
  if (job.scheme == DigestScheme::sha256) checkpoint_.keep_digests(encoded.digests);
  return {std::move(encoded), writer.finish_packs()};
}

}  // namespace pulsepack
