// A small simulated run in a store in memory, and ways to damage it.
#pragma once

#include <random>
#include <set>

#include "chain/chain_writer.h"
#include "pipeline/edge_writer.h"
#include "pulsepack/publish.h"
#include "pulsepack/verify.h"
#include "support/helpers.h"
#include "support/hooked_store.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {

using Keys = std::set<std::string>;

struct EdgeShape {
  PackSizes sizes;
  std::vector<FileRange> dropped_files;
  std::optional<Serial> bytes_from;  // codes another step's bytes
  std::function<void(Edge&)> alter;
};

// Each step changes a few weights, and all of optimizer.pt. Serials count the calls of publish().
class SampleRun {
 public:
  explicit SampleRun(std::uint64_t anchor_every = 0, std::optional<SigningKey> key = std::nullopt);

  // Rewinds if it must.
  void publish(std::uint64_t step);
  void publish_through(std::uint64_t last_step);
  fs::path checkpoint(Serial serial) const { return folder_ / std::to_string(serial); }

  // Stores an edge, and adds it to the step's record or puts it in place of those there.
  EdgeRecord add_edge(Serial base, Serial target, const EdgeShape& shape = {}, bool replace = false);
  void edit_chain(const ChainChange& change);
  // Gives the head a manifest whose digest pages are objects, as those of a huge model are.
  void store_digest_pages();

  // With a rewind, a merged delta, a second anchor, indexes of their own, and dropped files. It leaves no
  // spare, so the chain names every object.
  void publish_varied();

  std::shared_ptr<HookedStore> store = std::make_shared<HookedStore>();
  PublisherOptions options;

 private:
  TempDir folder_;
  std::mt19937_64 random_{1};
  std::vector<TestTensor> tensors_;
  Serial serial_ = 0;
  std::uint64_t step_ = 0;
};

Keys bad_objects(const Damage& damage);
std::vector<std::uint64_t> lost_numbers(const Damage& damage);
inline Damage deep_damage(Store& store) { return verify(store, {.deep = true}).damage; }

}  // namespace pulsepack::test
