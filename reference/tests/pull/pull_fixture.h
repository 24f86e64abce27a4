// A store that logs its reads, and a directory to pull it into.
#pragma once

#include <algorithm>

#include "pull/drifting_model.h"
#include "pulsepack/pull.h"
#include "store/memory_store.h"

namespace pulsepack::test {

class WatchedStore : public MemoryStore {
 public:
  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override {
    note(key);
    MemoryStore::get_range(key, range, [&](ByteView bytes) {
      const ByteView allowed = bytes.first(std::min<std::uint64_t>(bytes.size(), pack_budget - pack_bytes));
      pack_bytes += allowed.size();
      sink(allowed);
      if (allowed.size() < bytes.size()) throw Error(ErrorClass::unavailable, "the link is down", key);
    });
  }
  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override {
    note(key);
    return MemoryStore::get(key, max_size, known);
  }

  std::vector<std::string> keys_with(std::string_view part) {
    std::vector<std::string> keys;
    list("", [&](const ListedObject& object) {
      if (object.key.find(part) != std::string::npos) keys.push_back(object.key);
    });
    return keys;
  }

  std::vector<std::string> reads;
  std::atomic<std::uint64_t> pack_bytes = 0;
  std::uint64_t pack_budget = UINT64_MAX;

 private:
  void note(const std::string& key) {
    const std::scoped_lock lock(log_mutex_);
    reads.push_back(key);
  }

  std::mutex log_mutex_;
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
    store->pack_bytes = 0;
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
  Runtime runtime{.threads = 2, .on_notice = [this](std::string_view text) { notices += text; }};
};

}  // namespace pulsepack::test
