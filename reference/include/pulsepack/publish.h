// Adding steps to a store.
#pragma once

#include <map>
#include <memory>

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct PublisherOptions {
  WriterOptions writer;
  InputOptions input;
  EncodingOptions encoding;
  std::uint64_t anchor_every = 50;  // publishes; 0: only where no delta can be made
  // Spool each scheduled anchor to disk and upload it while later steps are published.
  bool background_anchors = false;
  // Store a retention policy in the chain, and apply it as the run goes. A failure to prune is only a notice.
  bool prune = false;
  std::optional<Retention>
      retention;  // for `prune`; empty: the one that is stored, or else default_retention()
};

struct StepOptions {
  std::optional<Step> step;  // empty: the number that ends the checkpoint's name, or else the head's plus one
  // A local copy of the step before, which saves reading that from the store.
  std::optional<std::filesystem::path> base;
  std::map<std::string, std::string> metadata;
  bool rewind = false;  // abandon the steps from this one on, if there are any
};

struct Published {
  Step step{};
  Digest manifest;
  Digests digests;
  std::uint64_t size = 0;
  bool was_there = false;                    // the store had this very step already
  std::optional<std::uint64_t> delta_size;   // with its index
  std::optional<std::uint64_t> anchor_size;  // a background anchor may not be committed yet
};

// For one thread at a time. After an error the store is unchanged or has the whole step, and the publisher
// can go on.
class Publisher {
 public:
  Publisher(std::shared_ptr<Store> store, PublisherOptions options = {}, Runtime runtime = {});
  // Waits, as finish() does.
  ~Publisher();

  // Returns once the step is committed. Creates the store if there is none.
  Published publish(const std::filesystem::path& checkpoint, const StepOptions& options = {});

  // Waits for a background anchor. One that fails is only a notice, since the next publish makes up for it.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// 500 for checkpoint-500 or step500.safetensors.
std::optional<Step> step_in_name(const std::filesystem::path& checkpoint);

}  // namespace pulsepack
