// A store with a folder beside it, and small runs to put in it.
#pragma once

#include <atomic>

#include "pulsepack/publish.h"
#include "pulsepack/restore.h"
#include "store/memory_store.h"
#include "support/helpers.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {

// Calls `before` ahead of each operation, and `after` once a write has landed. Either may throw.
class HookedStore : public MemoryStore {
 public:
  using Hook = std::function<void(std::string_view operation, const std::string& key)>;
  Hook before = [](std::string_view, const std::string&) {};
  Hook after = before;
  std::atomic<std::uint64_t> pack_bytes_read = 0;

  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override;
  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override;
  void put(const std::string& key, ByteView bytes) override;
  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override;
  void remove(const std::string& key) override;
  // One request at a time, in a repeatable order.
  unsigned parallelism() const override { return 1; }

  std::vector<std::string> keys(const std::string& prefix = "");
  // Throws `unavailable` for each such operation on a key with this prefix.
  void refuse(std::string operation, std::string prefix);
  void heal();
};

// Two shards and a config. Each `version` changes about 1% of the weights of the one before, and leaves the
// tensor "frozen" alone.
Tree small_checkpoint(unsigned version, std::size_t elements = 4000, unsigned variant = 0);

class TestRun {
 public:
  fs::path save(const Tree& tree);
  Published publish(std::uint64_t step, const Tree& tree, StepOptions step_options = {});
  Tree restored(std::optional<std::uint64_t> step = std::nullopt, RestoreOptions restore_options = {});
  fs::path new_path() { return folder / ("n" + std::to_string(paths_++) + "x"); }

  TempDir folder;
  std::shared_ptr<HookedStore> store = std::make_shared<HookedStore>();
  PublisherOptions options;
  std::vector<std::string> notices;
  Runtime runtime{.threads = 2,
                  .on_notice = [this](std::string_view text) { notices.emplace_back(text); },
                  .sleep = [](auto) {}};

 private:
  int paths_ = 0;
};

}  // namespace pulsepack::test
