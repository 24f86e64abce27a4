// Adds an anchor to every Nth step, in a second commit after that of the step's delta.
#pragma once

#include <future>

#include "base/process.h"
#include "chain/chain_writer.h"
#include "pipeline/edge_builder.h"
#include "pulsepack/error.h"
#include "pulsepack/publish.h"

namespace pulsepack {

class AnchorScheduler {
 public:
  AnchorScheduler(const PublisherOptions& options, const Runtime& runtime)
      : options_(options), runtime_(runtime) {}

  // `last_anchor` is the chain's last_anchor_serial. `parent` is the serial that step `serial` builds on.
  bool is_due(Serial last_anchor, Serial parent, Serial serial);

  // Returns the anchor's size. A failure is only a notice, because the step is committed already.
  std::optional<std::uint64_t> add_anchor(StepSource& source, const StoredStep& target, ChainWriter writer,
                                          Workers& workers);

  bool is_uploading() const;
  void wait();

  // Held during each commit, because a store without preconditions cannot order those of our two threads.
  std::mutex& commit_mutex() { return background_->commit_mutex; }

 private:
  struct Background {
    std::mutex commit_mutex;
    Serial serial = 0;
    std::future<bool> upload;
  };

  void report_failure(Step step, const Error& error) const;

  const PublisherOptions& options_;
  const Runtime& runtime_;
  PerProcess<Background> background_;  // last, so that it is joined while the rest is alive
};

}  // namespace pulsepack
