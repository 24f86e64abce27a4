// Passes over whole checkpoints that count changes and try the encodings.
#pragma once

#include "codec/block_decoder.h"
#include "codec/block_encoder.h"
#include "pipeline/block_pass.h"
#include "stats/elements.h"

namespace pulsepack {

struct Snapshot {
  Step step{};
  std::shared_ptr<Checkpoint> checkpoint;
  ItemSet items;  // those that were not pruned
};

struct Candidate {
  std::string_view name;
  EncodingOptions options;
};

// The first is the default.
inline constexpr auto kCandidates = std::to_array<Candidate>({
    {"auto", {}},
    {"fast", {Encoding::fast}},
    {"overwrite+zstd", {Encoding::overwrite, Compressor::zstd}},
    {"overwrite+lz4", {Encoding::overwrite, Compressor::lz4}},
    {"overwrite", {Encoding::overwrite, Compressor::none}},
    {"dense+zstd", {Encoding::dense, Compressor::zstd}},
});

struct Trial {
  std::uint64_t size = 0;              // payloads and their index entries
  std::uint64_t compared_payload = 0;  // the payloads of the tensors that were compared
  double encode_seconds = 0;
  double decode_seconds = 0;
  std::uint64_t dense_size = 0;  // the part of `size` that needs no base

  Trial& operator+=(const Trial& other);
};
using Trials = std::array<Trial, kCandidates.size()>;

struct Comparison {
  // One for each item of the target. An item that is no tensor, or has no counterpart in the base, has no
  // elements.
  std::vector<ChangeCount> items;
  ChangeCount total;  // of the items that have elements
  MagnitudeStats magnitudes;
  Trials trials;
};

struct Survey {
  Trial anchor;
  Absorption absorption;
};

class Meter {
 public:
  enum class Depth { counts, default_encoding, all_encodings };

  explicit Meter(Workers& workers) : workers_(workers), tools_(workers.pool().size()) {}

  Comparison compare(const Snapshot& base, const Snapshot& target, Depth depth);
  Survey survey(const Snapshot& snapshot, const Assumptions& assumptions);

 private:
  struct Tools {
    std::array<std::optional<BlockEncoder>, kCandidates.size()> encoders;
    BlockDecoder decoder;
    ChangeCounter counter;
    Bytes base;
    Bytes payload;
    Bytes decoded;
  };

  // `compared_payload` of the result is the whole payload.
  Trial try_encoding(std::size_t candidate, ByteView base, const Block& visited, const Layout& layout,
                     bool decode);

  Workers& workers_;
  std::vector<Tools> tools_;
};

}  // namespace pulsepack
