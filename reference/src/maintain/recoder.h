// Codes an anchor or a delta again, from intact paths through the store or from local checkpoints.
#pragma once

#include "checkpoint/local_checkpoint.h"
#include "maintain/audit.h"
#include "pulsepack/repair.h"
#include "transfer/block_pass.h"
#include "transfer/edge_writer.h"

namespace pulsepack {

// Receives objects that may or may not be some of those that were lost. Called from many threads.
using CandidateSink = std::function<void(ByteView)>;

// Steps are those of the audit's latest run. kNoBase as a base means an anchor.
class Recoder {
 public:
  // Reads each checkpoint once, to learn which step it is.
  Recoder(const Audit& audit, const RepairOptions& options, const Runtime& runtime);

  bool has_local_copy(const AuditedStep& step) const;
  bool can_read(Serial serial) const;

  void offer_pages(const CandidateSink& sink) const;
  void offer_edge(const AuditedStep& step, const EdgeRecord& record, const CandidateSink& sink);
  EdgeRecord write_edge(const AuditedStep& step, Serial base, Attempt& attempt);

 private:
  struct LocalCopy {
    std::unique_ptr<LocalCheckpoint> checkpoint;
    std::vector<ItemDigest> items;
  };

  StepContents contents_of(const AuditedStep& step) const;
  std::unique_ptr<BlockSource> open_blocks(const AuditedStep& step, const Layout& layout, const Spans& spans);
  Edge encode(const AuditedStep& step, Serial base, EdgeWriter& writer);

  const Audit& audit_;
  EncodingOptions encoding_;
  Workers workers_;
  std::map<Digest, LocalCopy> local_;  // by checkpoint digest
};

}  // namespace pulsepack
