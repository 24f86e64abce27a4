// What an anchor borrows, and from where (spec/origins.md).
#pragma once

#include <vector>

#include "format/spans.h"
#include "pulsepack/origin.h"

namespace pulsepack {

// Has the bytes of the schema's struct.
struct BorrowedBlock {
  std::uint32_t block = 0;
  std::uint32_t size = 0;
  std::uint64_t position = 0;
  // These two are zero until the writer of a new fork has read the block.
  std::uint64_t checksum = 0;
  Digest sha256;

  bool is_hashed() const { return sha256 != Digest{}; }
  bool operator==(const BorrowedBlock&) const = default;
};

struct OriginFile {
  std::string path;
  std::uint64_t size = 0;
  bool operator==(const OriginFile&) const = default;
};

struct Loan {
  Origin origin;
  std::vector<OriginFile> files;      // on the hub
  std::vector<BorrowedBlock> blocks;  // ascending

  // Null if that block of the target borrows nothing.
  const BorrowedBlock* find(std::uint64_t block) const;
  std::uint64_t size() const;
  // Maps each of the blocks to itself.
  Spans spans() const;
  // The same loan of other blocks.
  Loan of(std::vector<BorrowedBlock> others) const { return {origin, files, std::move(others)}; }
  bool operator==(const Loan&) const = default;
};

// Turns the positions of blocks on the hub into places in files.
class OriginFileIndex {
 public:
  struct Place {
    std::size_t file = 0;
    std::uint64_t offset = 0;
  };

  explicit OriginFileIndex(std::span<const OriginFile> files);

  std::uint64_t position_of(const Place& place) const { return starts_[place.file] + place.offset; }
  // Throws `malformed` unless the block lies within one file.
  Place place_of(const BorrowedBlock& block) const;

 private:
  std::vector<std::uint64_t> starts_{0};  // of each file, and last the end
};

// These throw `malformed` or `limit`.
void check_origin(const Origin& origin);
void check_borrowed_blocks(std::span<const BorrowedBlock> blocks, std::uint64_t block_count);
void check_origin_files(const Loan& loan);

constexpr std::string_view kHubScheme = "hf://";
// NAME or OWNER/NAME.
bool is_hub_repository(std::string_view name);
bool is_hub_commit(std::string_view text);

// Whether the tag keeps a step for a fork. Such a tag never moves.
bool is_pin_name(std::string_view tag);
// `place` is where the fork lies, as seen from its origin. A copy of it elsewhere gets another name.
std::string pin_name(const RunId& fork, std::string_view place);

}  // namespace pulsepack
