// Codes an anchor or a delta again, from intact paths through the store or from local checkpoints.
#pragma once

#include "checkpoint/local_checkpoint.h"
#include "pipeline/edge_builder.h"
#include "pulsepack/repair.h"
#include "verify/audit.h"

namespace pulsepack {

// Receives recoded objects, which the caller compares with the hashes of the lost ones. Called from many
// threads.
using CandidateSink = std::function<void(ByteView)>;

// Steps are those of the audit's latest run. kNoBase as a base means an anchor.
class Recoder {
 public:
  // Reads each checkpoint once, to learn which step it is.
  Recoder(const Audit& audit, const RepairOptions& options, const Runtime& runtime);

  bool has_local_copy(const AuditedStep& step) const;
  bool can_read(Serial serial) const;

  void recode_pages(const CandidateSink& sink) const;
  void recode_edge(const AuditedStep& step, const EdgeRecord& record, const CandidateSink& sink);
  BuiltEdge write_edge(const AuditedStep& step, Serial base, Attempt& attempt);

 private:
  struct LocalCopy {
    std::unique_ptr<LocalCheckpoint> checkpoint;
    std::vector<ItemDigest> items;
    std::vector<Bytes> file_pages;
  };

  StoredStep open(const AuditedStep& step) const;
  Checkpoint* local_copy(const AuditedStep& step) const;

  const Audit& audit_;
  EncodingOptions encoding_;
  Workers workers_;
  std::map<ContentDigest, LocalCopy> local_;  // by checkpoint digest
};

}  // namespace pulsepack
