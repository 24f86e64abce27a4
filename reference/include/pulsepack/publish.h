// Adding steps to a store.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "pulsepack/origin.h"
#include "pulsepack/prune.h"
#include "pulsepack/store.h"

namespace pulsepack {

// Whether to find the tensors in torch.save, DCP and GGUF files.
enum class Containers { on, off };

// The store remembers `input.exclude`, the choice of anchors and `containers` for later publishers.
struct PublisherOptions {
  WriterOptions writer;
  InputOptions input;
  EncodingOptions encoding;
  // Publishes between anchors; 0: only where no delta can be made. Empty: as the store remembers, or else by
  // cost.
  std::optional<std::uint64_t> anchor_every;
  // Spool each scheduled anchor to disk and upload it while later steps are published. Merged deltas are then
  // made in the background too.
  bool background_anchors = false;
  // Store a retention policy in the chain, and apply it as the run goes. A failure to prune is only a notice.
  bool prune = false;
  // For `prune`. Empty: the one that is stored, or else default_retention().
  std::optional<Retention> retention;
  // A regular expression whose first group finds the step in a checkpoint's name. Empty:
  // docs/reference/trainers.md.
  std::string step_pattern;
  // Choose anchors by cost, whatever `anchor_every` or the store says.
  bool anchors_by_cost = false;
  std::optional<Containers> containers;  // empty: as the store remembers, or else on
  // For publish_all() and watch(): delete all but this many of the newest published checkpoints from the
  // disk, each once all its bytes have been read back from the store.
  std::optional<std::uint64_t> keep_sources;
  std::vector<std::string> include;  // globs that the store is to stop excluding
  // Gets what each pass of `prune` drops, in place of a notice. Must not throw.
  std::function<void(const Pruned&)> on_pruned;
  // For a new store, which keeps it for good. Empty: the store's, or else SHA-256. Another is `usage`.
  std::optional<DigestScheme> digest;
  std::optional<OriginOptions> origin;
};

struct StepOptions {
  std::optional<Step> step;  // empty: the one in the checkpoint's name, or else the head's plus one
  // A local copy of the step before, which saves reading that from the store.
  std::optional<std::filesystem::path> base;
  std::map<std::string, std::string> metadata;
  // Make this step the head, and abandon any from its number on. For an output folder: take other weights
  // under a stored number for a restart, whatever their times and their folder.
  bool rewind = false;
  // Allow a step below the head whose number is free, and keep the later steps. publish_all() does so anyway.
  bool insert = false;
  bool same_run = false;  // the checkpoints are of the store's run, although they look like another's
};

struct Published {
  Step step{};
  Digest manifest;
  Digests digests;
  std::uint64_t size = 0;
  bool was_there = false;  // the store had this very step already
  // Together, the bytes that the step adds to the store. The manifest counts in `delta_size`, or in
  // `anchor_size` without a delta.
  std::optional<std::uint64_t> delta_size;
  std::optional<std::uint64_t> anchor_size;  // a background anchor may not be committed yet
  // Of the tensors that a delta was made for: the elements compared with its base, and those that differ.
  std::uint64_t compared_elements = 0;
  std::uint64_t changed_elements = 0;
  std::uint64_t borrowed_size = 0;  // what its anchor takes from the run's origin
};

// For one thread at a time. After an error the store is unchanged or has the whole step, and the publisher
// can go on.
class Publisher {
 public:
  PULSEPACK_API Publisher(std::shared_ptr<Store> store, PublisherOptions options = {}, Runtime runtime = {});
  // Waits, as finish() does.
  PULSEPACK_API ~Publisher();

  // Returns once the step is committed. Creates the store if there is none. Refuses an output folder.
  PULSEPACK_API Published publish(const std::filesystem::path& checkpoint, const StepOptions& options = {});

  // Publishes what is new among checkpoints and trainers' output folders, in order of step. One that was
  // pruned or abandoned is passed over with a notice, unless it is the only path. If some are refused, it
  // publishes the rest and then throws the first refusal.
  PULSEPACK_API void publish_all(std::span<const std::filesystem::path> paths,
                                 const StepOptions& options = {},
                                 const std::function<void(const Published&)>& on_published = nullptr);

  // Waits for a background anchor. One that fails is only a notice, since the next publish tries again.
  PULSEPACK_API void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// 500 for checkpoint-500, step500.safetensors or global_step_500/actor. Empty for epoch-3.
PULSEPACK_API std::optional<Step> step_in_name(const std::filesystem::path& checkpoint);

}  // namespace pulsepack
