// A simulated training run over a store in memory, which remembers what it published.
#pragma once

#include <atomic>
#include <random>

#include "publish/step_publisher.h"
#include "pulsepack/compact.h"
#include "pulsepack/history.h"
#include "pulsepack/prune.h"
#include "store/memory_store.h"
#include "support/helpers.h"

namespace pulsepack::test {

// One process's way to a shared store.
class Connection final : public Store {
 public:
  explicit Connection(MemoryStore& store) : store_(store) {}

  // Runs before each request, which is "get", "put", "swap", "remove" or "list".
  std::function<void(std::string_view request, const std::string& key)> before;
  // Runs `action` just before the first such request.
  void once_before(std::string_view request, std::string_view key_suffix,
                   const std::function<void()>& action);
  // No later request reaches the store. If that one is a write, it lands or not, and gets no reply.
  void kill_at(std::uint64_t request, bool lands);
  bool was_killed() const { return requests > fatal_request_; }

  std::atomic<std::uint64_t> requests = 0;
  std::atomic<std::uint64_t> bytes_read = 0;
  std::atomic<std::uint64_t> bytes_written = 0;

  std::string location() const override { return store_.location(); }
  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override;
  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override;
  std::optional<std::uint64_t> size_of(const std::string& key) override;
  void put(const std::string& key, ByteView bytes) override;
  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override;
  void remove(const std::string& key) override;
  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override;
  bool honours_preconditions() override { return true; }
  unsigned parallelism() const override { return 1; }

 private:
  void request(std::string_view kind, const std::string& key, const std::function<void()>& perform);

  MemoryStore& store_;
  std::uint64_t fatal_request_ = UINT64_MAX;
  bool fatal_request_lands_ = false;
};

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

  std::shared_ptr<Connection> connect() { return std::make_shared<Connection>(store); }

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
