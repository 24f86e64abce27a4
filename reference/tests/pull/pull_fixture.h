// A store that logs its reads, and a directory to pull it into.
#pragma once

#include <algorithm>

#include "pull/drifting_model.h"
#include "pulsepack/pull.h"
#include "support/hooked_store.h"

namespace pulsepack::test {

struct WatchedStore : HookedStore {
  explicit WatchedStore(const std::shared_ptr<MemoryStore>& memory = std::make_shared<MemoryStore>())
      : HookedStore(memory), objects(memory) {
    connections = 2;
    before_in_turn([this](std::string_view request, const std::string& key) {
      if (request == "get") reads.push_back(key);
    });
  }

  // Breaks off in the middle of the range that passes the budget.
  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override {
    const std::uint64_t left = pack_budget - std::min<std::uint64_t>(pack_budget, pack_bytes_read);
    if (left > 0) HookedStore::get_range(key, {range.offset, std::min(range.size, left)}, sink);
    if (left < range.size) throw Error(ErrorClass::unavailable, "the link is down", key);
  }

  std::shared_ptr<MemoryStore> objects;
  std::vector<std::string> reads;
  std::uint64_t pack_budget = UINT64_MAX;
};

class PullFixture : public testing::Test {
 protected:
  Published publish(std::uint64_t step, const Tree& tree, bool rewind = false) {
    steps[step] = tree;
    return publish_tree(store, step, tree, publishing, rewind);
  }
  void publish_run(std::uint64_t first, std::uint64_t last) {
    for (std::uint64_t step = first; step <= last; ++step) publish(step, model.drift().one_file());
  }

  // Starts the logs afresh.
  Pulled pull_to(std::optional<std::uint64_t> step = {}) {
    store->reads.clear();
    store->pack_bytes_read = 0;
    notices.clear();
    return pull(store, dir, {step ? std::optional(Step{*step}) : std::nullopt}, options, runtime);
  }

  // Does not print megabytes when it fails.
  testing::AssertionResult holds(const Tree& expected) const {
    const Tree found = read_tree(dir);
    if (found == expected) return testing::AssertionSuccess();
    testing::AssertionResult result = testing::AssertionFailure();
    for (const auto& [path, bytes] : merged(found, expected)) {
      if (!found.contains(path) || !expected.contains(path) || expected.at(path) != bytes)
        result << path << " ";
    }
    return result << "differ";
  }

  static void flip_byte(const fs::path& path, std::uint64_t offset) {
    Bytes bytes = read_file(path, kGiB);
    bytes.at(offset) ^= 0x55;
    const auto modified = fs::last_write_time(path);
    write_bytes(path, bytes);
    fs::last_write_time(path, modified + std::chrono::seconds(1));
  }

  TempDir temp;
  fs::path dir = temp / "copy";
  std::shared_ptr<WatchedStore> store = std::make_shared<WatchedStore>();
  DriftingModel model{5000};
  std::map<std::uint64_t, Tree> steps;
  PublisherOptions publishing;
  PullOptions options;
  std::string notices;
  Runtime runtime{.threads = 2,
                  .on_notice = [this](const Notice& notice) { notices += with_advice(notice); }};
};

}  // namespace pulsepack::test
