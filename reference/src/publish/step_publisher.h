// Publishes checkpoints from anywhere, on disk or in memory (spec/writing.md).
#pragma once

#include <set>

#include "base/process.h"
#include "checkpoint/local_checkpoint.h"
#include "publish/anchor_scheduler.h"
#include "publish/fork.h"
#include "publish/running_pruner.h"
#include "publish/step_append.h"
#include "pulsepack/tensors.h"

namespace pulsepack {

// A local copy of the step that the new one follows.
struct LocalBase {
  // May return null.
  std::function<std::shared_ptr<Checkpoint>(const StepContents& parent)> open;
  // If false, a base that turns out wrong is replaced by reading the parent from the store.
  bool must_fit = false;
};

// What the publisher of a trainer's folder adds to the user's options.
struct FromFolder {
  SaveNote save;
  // Replaces the live step with this number, and takes over its tags. Later steps stay live.
  bool replaces = false;
  // Leaves it to the caller to call prune_if_due().
  bool defers_pruning = false;
  // The contents of a step, if the caller has fetched them, and otherwise null.
  std::function<const StepContents*(const StepRecord&)> fetched;
};

// Changes the settings to what `given` asks for. Throws `usage` if it includes a file that stays excluded.
void apply_options(const PublisherOptions& given, StoreSettings& settings);

// Throws `usage` if `given` asks for another scheme than the store has.
void check_digest_scheme(const PublisherOptions& given, const std::optional<ChainView>& view);

// Copies the remembered exclusions and the choice of containers into `options`.
void adopt_input_settings(const StoreSettings& settings, PublisherOptions& options);

class StepPublisher {
 public:
  StepPublisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime);

  const Repository& repository() const { return repository_; }
  const PublisherOptions& options() const { return options_; }
  // As the caller gave them, without what the store remembers.
  const PublisherOptions& given_options() const { return given_; }
  // Reads the chain, and merges the store's exclusions and its choice of containers into options(). Call it
  // before a folder is scanned.
  void adopt_store_settings();
  // Checks and pins a new fork's origin now, since the first step may be hours away. The call above does too.
  void reserve_origin();
  // Keeps the store from remembering an exclusion that was given to excuse an absent file.
  void treat_as_waiver(const std::string& glob);
  // The globs to exclude from the folders that the arrangement takes files from. Reads the chain at most
  // once.
  std::span<const std::string> exclusions_for(const Arrangement& arrangement);
  // The encryption and storage class of the publish that is under way.
  const WriteSettings& bucket_settings() const { return bucket_settings_; }
  // For publishing from several ranks, where a merge would make one rank download the whole model.
  void leave_out_merges() { anchors_.leave_out_merges(); }
  // For weights in memory, whose only copy may be the store's: a step that is published again is read back,
  // and replaced if it is damaged.
  void read_back_repeats() { reads_back_repeats_ = true; }
  const Runtime& runtime() const { return runtime_; }
  std::optional<ChainView> load_chain() { return writer_.load_if_exists(); }
  const std::optional<StepContents>& last_published() const { return last_published_; }
  Workers& workers() { return workers_; }
  ChainReader& chain() { return writer_.reader(); }

  // The result of publishing a step that the store has already. Gives a notice if new metadata is not
  // stored, or if pruned files do not come back. `known` is its manifest, if the caller has that.
  Published as_already_published(const ChainView& view, const StepRecord& record, const StepOptions& options,
                                 const Manifest* known = nullptr);

  // Ignores `options.base`.
  Published publish(Checkpoint& target, const StepOptions& options, const LocalBase& base,
                    const FromFolder& from = {});
  Published publish(StepSource& target, const StepOptions& options, const LocalBase& base,
                    const FromFolder& from = {});
  // Does nothing while an anchor or a merged delta is under way.
  void prune_if_due();
  void finish();

 private:
  struct Upload {
    std::unique_ptr<Attempt> attempt;
    UploadedStep step;
    ElementCounts elements;
    std::string first_publish_mark;  // its key, in a new store
  };

  struct FoundManifest {
    Digest hash;
    Manifest manifest;
  };

  void check_options_fit(const std::optional<ChainView>& view);
  Published publish_on(const std::optional<ChainView>& view, StepSource& target, Step step,
                       const StepOptions& options, const LocalBase& base);
  // Whether another commit may explain the error, so that the publish should start again from the newer
  // chain.
  bool is_overtaken(const std::optional<ChainView>& view, const Error& error);
  StepContents contents_of(const ChainView& view, const StepRecord& record) const;
  // The live step with this number, if it has the target's bytes.
  std::optional<StepRecord> find_same(const ChainView& view, StepSource& target, Step step);
  // Whether the store cannot give this step, which has the target's bytes. It gives a notice then.
  bool is_damaged(const ChainView& view, const StepRecord& record, StepSource& target);
  // `predecessor` is the step whose tags the new one takes, or null.
  Published publish_after(const std::optional<ChainView>& view, StepSource& target, Step step,
                          const StepOptions& options, const LocalBase& base, Placement placement,
                          const StepRecord* predecessor);
  Published publish_fork(StepSource& target, const Manifest& manifest, const LocalBase& base);
  // With `offered`, the edge is an anchor that borrows, and `from` is the origin's step, if that is in a
  // store.
  Upload upload_edge(const std::optional<ChainView>& view, StepSource& target, const Manifest& manifest,
                     const StoredStep* parent, const StoredStep* from, const BaseBlocks& blocks,
                     const std::optional<Loan>& offered = std::nullopt);
  Upload upload(const std::optional<ChainView>& view, StepSource& target, const Manifest& manifest,
                const StoredStep* parent, const LocalBase& base);
  Published commit(const std::optional<ChainView>& view, StepSource& target, const Upload& uploaded,
                   const NewStep& step);

  Repository repository_;
  const PublisherOptions given_;
  PublisherOptions options_;
  Runtime runtime_;
  Workers workers_;
  ChainWriter writer_;
  FromFolder from_;        // of the publish that is under way
  unsigned restarts_ = 0;  // how often that publish has started again
  WriteSettings bucket_settings_;
  bool reads_back_repeats_ = false;
  bool has_adopted_ = false;
  bool has_checked_origin_ = false;
  bool has_new_settings_ = false;  // the options have settings that no commit has stored yet
  std::set<std::string> waivers_;
  std::optional<StepContents> last_published_;
  FoundManifest last_found_;  // by find_same()
  RunningPruner pruner_;
  AnchorScheduler anchors_;
  PerProcess<std::optional<NewFork>> new_fork_;  // a child process must not take its pin back
};

}  // namespace pulsepack
