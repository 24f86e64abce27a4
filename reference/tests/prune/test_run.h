// A simulated training run over a store in memory, which remembers what it published.
#pragma once

#include <random>

#include "publish/step_publisher.h"
#include "pulsepack/compact.h"
#include "pulsepack/history.h"
#include "pulsepack/prune.h"
#include "support/helpers.h"
#include "support/hooked_store.h"

namespace pulsepack::test {

// One thread, and no waiting between retries.
Runtime quick_runtime();

using Numbers = std::vector<std::uint64_t>;
// Inclusive.
Numbers numbers(std::uint64_t first, std::uint64_t last);

class TestRun {
 public:
  // Starts with the file "weights", of which a few bytes change at each step.
  explicit TestRun(std::size_t weights_size = 16 * kKiB);

  MemoryStore store;
  Tree files;
  PublisherOptions options{.anchor_every = 0};
  std::size_t optimizer_size = 0;  // of "optimizer.pt", all of which changes at each step
  bool offers_base = false;        // the last step's files, in place of reading them from the store
  bool inserts = false;            // a step below the head, in place of a rewind
  SaveNote save;
  std::vector<std::string> notices;  // of publish(step) and prune()

  // One process's way to the store.
  std::shared_ptr<HookedStore> connect() { return std::make_shared<HookedStore>(&store); }

  // Like quick_runtime(), and fills `notices`.
  Runtime runtime();

  // Trains for a step, and publishes it. A step that is not above the head is a rewind.
  Published publish(StepPublisher& publisher, std::uint64_t step);
  Published publish(std::uint64_t step);
  void publish_steps(std::uint64_t first, std::uint64_t last);
  // Forty files with long names, whose list is a page that manifests share.
  void add_many_files(char letter);

  Pruned prune(const Retention& retention);
  Pruned sweep(Sweep kind = Sweep::all_orphans);

  std::vector<KeptStep> history();
  Numbers steps();
  Numbers anchors();
  std::map<std::string, std::uint64_t> objects();
  std::uint64_t stored_size();
  // The first key that ends so.
  std::string key_ending(std::string_view suffix);
  const Tree& published_as(const KeptStep& step) const;

  // Each kept step rebuilds to what was published, less as many files as were pruned, and so does each edge.
  testing::AssertionResult is_intact();
  // And the store holds nothing that the chain does not name, but for old chain pages.
  testing::AssertionResult is_tidy();

 private:
  std::mt19937_64 random_{1};
  std::vector<Tree> published_;
};

struct Rebuilt {
  Tree files;
  std::size_t hops = 0;
};

Rebuilt rebuild(Store& store, const StepSelector& selector = {});

}  // namespace pulsepack::test
