// A model of what a power cut leaves of a directory tree.
#pragma once

#include <random>
#include <set>

#include "crash/system_calls.h"
#include "support/helpers.h"

namespace pulsepack::test {

// Only a sync makes a file's bytes, or a directory's entries, durable. Of the rest, each page and each entry
// may or may not survive, in any combination, except that a rename between directories is atomic.
class VolatileDisk {
 public:
  // All that is under `root` now is durable.
  explicit VolatileDisk(fs::path root);

  void observe(const SystemCall& call);

  // Some of the trees that a cut could leave now: all that is unsynced lost, only the bytes lost, only the
  // entries lost, and a random mix.
  std::set<Tree> cut();
  // The first of those.
  Tree synced_tree() { return cut_with(0, 0); }

 private:
  using Inode = std::uint64_t;
  using Entries = std::map<std::string, Inode>;
  using EntryName = std::pair<Inode, std::string>;
  struct Node {
    File file;  // keeps the inode's number from being used again
    Bytes durable_bytes;
    Entries durable_entries;

    fs::path path() const;
  };
  struct Outcome {
    std::bernoulli_distribution page_survives;
    std::bernoulli_distribution entry_survives;
    std::map<EntryName, bool> decided;
    Tree tree;
  };

  Tree cut_with(double share_of_pages, double share_of_entries);
  Inode track(const fs::path& path);
  Entries entries_now(const Node& directory);
  void sync(Node& node);
  Bytes surviving_bytes(const Node& node, Outcome& outcome);
  void add_survivors(Inode directory, const std::string& prefix, Outcome& outcome);

  fs::path root_;
  std::map<Inode, Node> nodes_;
  std::map<EntryName, EntryName> moved_to_;
  std::mt19937 random_{1};
};

// The file that a descriptor is open on.
fs::path path_of_descriptor(int descriptor);

}  // namespace pulsepack::test
