// Gives every so many steps an anchor, in a commit after that of their delta.
#pragma once

#include <future>

#include "chain/chain_writer.h"
#include "publish/step_source.h"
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
  std::optional<std::uint64_t> add_anchor(StepSource& source, const StepContents& contents, Serial serial,
                                          ChainWriter writer);

  bool is_uploading() const;
  void wait();

  // Held for each commit. A store without preconditions could not keep two of our own apart.
  std::mutex& commit_mutex() { return commit_mutex_; }

 private:
  void report_failure(Step step, const Error& error) const;

  const PublisherOptions& options_;
  const Runtime& runtime_;
  std::mutex commit_mutex_;
  Serial background_serial_ = 0;
  std::future<bool> background_;  // last, so that it is joined while the rest is alive
};

}  // namespace pulsepack
