// Packs coded blocks, and uploads each pack while the next is filled.
#pragma once

#include <deque>
#include <future>

#include "format/edge.h"
#include "repository/attempt.h"

namespace pulsepack {

struct PackSizes {
  // A chunk ends once it has this much. A reader needs sixteen in a request to hash them in lanes.
  std::uint64_t chunk = 256 * kKiB;
  std::uint64_t pack = 32 * kMiB;
  bool is_sparse = false;  // the payloads are mostly changes, as they always are in a delta
};

class EdgeWriter {
 public:
  // `kind` is anchor or delta. `step` only makes the keys readable.
  EdgeWriter(Attempt& attempt, ObjectKind kind, Step step, PackSizes sizes = {});

  // Blocks come in ascending order.
  void add(const CodedBlock& coded, ByteView payload);

  // Waits until every pack is durable. Packs from several writers may be put together in one edge.
  std::vector<Pack> finish_packs();

  // Stores the root, and returns its record for the chain.
  EdgeRecord write_root(const Edge& edge, Serial base);

 private:
  struct Draft {
    Bytes bytes;
    PackIndex index;
  };

  struct Uploaded {
    Pack pack;
    Bytes buffer;
  };

  std::uint64_t pack_size() const;
  void seal_pack(bool is_last);
  Uploaded upload(Draft draft, const std::string& key, bool inline_index);
  void await_oldest();

  Attempt& attempt_;
  bool is_delta_;
  Step step_;
  PackSizes sizes_;
  Draft draft_;
  std::uint64_t chunk_size_ = 0;
  std::uint64_t sealed_size_ = 0;
  std::uint64_t sealed_blocks_ = 0;
  std::vector<Pack> packs_;
  std::deque<std::future<Uploaded>> uploads_;  // last, so that it is joined while the rest is alive
};

}  // namespace pulsepack
