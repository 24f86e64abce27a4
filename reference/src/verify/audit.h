// One examination of a store, which `verify` reports and `repair` acts on.
#pragma once

#include <unordered_set>

#include "pipeline/step_contents.h"
#include "pulsepack/verify.h"
#include "verify/fault_log.h"
#include "verify/step_graph.h"

namespace pulsepack {

class Audit {
 public:
  Audit(const Repository& repository, VerifyOptions options, const Runtime& runtime,
        ObjectRepairer repairer = nullptr);

  // Examines the current chain. Does not look again at what an earlier run found good.
  void run();

  const ChainView& view() const { return view_.value(); }
  const StepGraph& graph() const { return graph_; }
  const FaultLog& faults() const { return faults_; }
  bool has_stand_in() const { return has_stand_in_; }
  bool is_lost(const AuditedStep& step) const;
  // Also examines the earlier chains that a mirror keeps. Call it last, after run().
  Verified report_with_kept_chains();

 private:
  void examine(const ChainView& chain);
  Verified report() const;
  void read_records(const RecordList& records);
  void check_step_order();
  void check_tags();
  void check_stand_in();
  // True too if the record would be in a page that is lost.
  bool may_keep(Serial serial) const;
  std::optional<ManifestFacts> check_manifest(const StepRecord& record, std::optional<StepContents>& known);
  std::optional<StepContents> check_each_page(const StepRecord& record);
  EdgeHealth check_edge(const AuditedStep& step, const EdgeRecord& record);
  void check_ends(const AuditedStep& step, const EdgeRecord& record, const Edge& edge) const;
  void count(const std::string& key, std::uint64_t size);
  void remember_good();

  Repository repository_;
  VerifyOptions options_;
  const Runtime& runtime_;
  FaultLog faults_;
  std::optional<ChainView> view_;
  StepGraph graph_;
  bool has_stand_in_ = false;
  std::vector<RecordBounds> lost_pages_;
  std::map<std::string, ManifestFacts> good_manifests_;
  std::unordered_set<std::string> good_edges_;

  std::mutex mutex_;
  std::unordered_set<std::string> counted_;
  std::uint64_t counted_size_ = 0;
};

// Reads every pack once, decodes each `intact` edge once, compares the result with its manifest, and sets the
// edge's final health.
void deep_verify(const ChainView& view, StepGraph& graph, FaultLog& faults, const Runtime& runtime);

}  // namespace pulsepack
