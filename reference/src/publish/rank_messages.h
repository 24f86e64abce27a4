// What the ranks of one trainer tell each other. rank_messages.fbs has the bytes.
#pragma once

#include "pipeline/step_source.h"
#include "pulsepack/error.h"

namespace pulsepack {

// From the rank that commits, to every rank.
struct RankOrder {
  enum class Kind : std::uint8_t {
    hash,
    pack,
    discard,  // delete the last packs, which no chain will name
    keep,     // keep the captured blocks as the base of the next step
  };

  Kind kind = Kind::hash;
  std::uint64_t generation = 0;
  Step step{};
  std::optional<DeltaBase> base;
  Digest manifest;
  WriteSettings bucket;  // only the leader reads the chain, which remembers them
  DigestScheme scheme = DigestScheme::sha256;
  std::optional<Loan> loan;
};

struct RankReport {
  struct Block {
    std::uint64_t number = 0;
    BlockDigest digest;
    std::uint64_t base_checksum = 0;  // if it has a base
  };

  Digest tensors;  // a digest of all names, dtypes and shapes, to check that the ranks agree
  std::vector<Block> blocks;
  ElementCounts elements;
  std::vector<Pack> packs;
  std::vector<BorrowedBlock> borrowed;
};

Bytes encode_rank_order(const RankOrder& order);
RankOrder decode_rank_order(ByteView bytes);

Bytes encode_rank_report(const RankReport& report);
Bytes encode_rank_failure(const Error& error);
// If the rank reported a failure, throws it with the rank's number added.
RankReport decode_rank_report(ByteView bytes, std::size_t rank);

// The value of RankReport::tensors.
Digest digest_of_shapes(const Layout& layout);

}  // namespace pulsepack
