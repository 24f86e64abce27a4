// The body of the chain, and its pages (spec/chain.md).
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "format/features.h"
#include "format/object.h"
#include "pulsepack/origin.h"

namespace pulsepack {

using AttemptId = FixedBytes<16, struct AttemptIdTag>;

// Counts publishes from 1.
using Serial = std::uint64_t;
inline constexpr Serial kNoBase = 0;

struct EdgeRecord {
  Serial base = kNoBase;
  ObjectRef root;
  std::uint64_t total_size = 0;
  std::uint64_t borrowed_size = 0;  // what an anchor takes from the run's origin

  bool is_anchor() const { return base == kNoBase; }
  bool borrows() const { return is_anchor() && borrowed_size != 0; }
  bool is_own_anchor() const { return is_anchor() && !borrows(); }
  // What a reader that holds nothing fetches for it.
  std::uint64_t fetch_size() const {
    return total_size + (borrows() ? std::min(borrowed_size, UINT64_MAX - total_size) : 0);
  }
  bool operator==(const EdgeRecord&) const = default;
};

struct FileRange {
  std::uint32_t first = 0;
  std::uint32_t count = 0;
  bool operator==(const FileRange&) const = default;
};

struct StepRecord {
  Serial serial = 0;
  Step step{};
  ObjectRef manifest;
  std::vector<EdgeRecord> edges;
  bool abandoned = false;
  std::vector<FileRange> dropped_files;

  bool has_anchor() const;
  bool has_own_anchor() const;  // one that borrows nothing
  bool borrows() const;
  std::uint64_t dropped_file_count() const;
  bool operator==(const StepRecord&) const = default;
};

struct RecordBounds {
  Serial first_serial = 0;
  Serial last_serial = 0;
  Step lowest_step{};
  Step highest_step{};
  bool operator==(const RecordBounds&) const = default;
};

struct ChainPageRef {
  ObjectRef page;
  std::uint8_t level = 0;
  RecordBounds bounds;
  bool operator==(const ChainPageRef&) const = default;
};

// Ascending by serial: first those in `pages`, then `steps`. A stored page has only one of the two.
struct RecordList {
  std::vector<ChainPageRef> pages;
  std::vector<StepRecord> steps;

  bool empty() const { return pages.empty() && steps.empty(); }
  RecordBounds bounds() const;
  bool operator==(const RecordList&) const = default;
};

struct Commit {
  AttemptId attempt;
  Digest previous;
  bool operator==(const Commit&) const = default;
};

struct StepRange {
  Step lowest{};
  Step highest{};
  bool operator==(const StepRange&) const = default;
};

struct Chain {
  std::vector<std::string> write_features;
  std::uint64_t epoch = 0;
  std::uint64_t generation = 0;
  std::vector<Commit> commits;
  RecordList records;
  std::uint64_t sweep_floor = 0;
  Serial last_anchor_serial = 0;
  std::optional<StepRange> pruned;
  std::optional<Retention> retention;
  std::map<std::string, Serial> tags;
  StoreSettings settings;
  DigestScheme digest_scheme = DigestScheme::sha256;  // of each new step
  std::optional<Origin> origin;

  bool is_tagged(Serial serial) const;
  bool operator==(const Chain&) const = default;
};

// The step with this tag and all earlier steps count as tagged. Recovery sets it when it had to guess.
constexpr std::string_view kHoldTag = "recovery-hold";

bool is_tag_name(std::string_view name);

// The body only, without its envelope. Encoding adds the write features that the chain's fields need.
Bytes encode_chain(const Chain& chain);
Chain decode_chain(ByteView body);

// Settings outside a chain, for a mirror that has settings of its own.
Bytes encode_settings(const StoreSettings& settings);
StoreSettings decode_settings(ByteView bytes);

Bytes encode_chain_page(const RecordList& records);
// `named` are the write features of the page's chain.
RecordList decode_chain_page(ByteView object, const features::Names& named);
// Checks that the page is the one that `ref` describes.
void check_page_fits(const RecordList& records, const ChainPageRef& ref);

}  // namespace pulsepack
