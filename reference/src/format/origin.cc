#include "format/origin.h"

#include <algorithm>

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

constexpr std::string_view kPinPrefix = "fork.";
constexpr std::size_t kPinDigits = 16;
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";

bool is_lower_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_hub_name(std::string_view name) {
  return !name.empty() && name.front() != '.' &&
         name.find_first_not_of(kNameCharacters) == std::string_view::npos;
}

}  // namespace

std::string describe_origin(const Origin& origin) {
  return origin.is_on_hub() ? fmt::format("{}@{}", origin.location, origin.commit)
                            : fmt::format("step {} of {}", number_of(origin.step), escape(origin.location));
}

const BorrowedBlock* Loan::find(std::uint64_t block) const {
  const auto found = std::ranges::lower_bound(blocks, block, {}, &BorrowedBlock::block);
  return found != blocks.end() && found->block == block ? &*found : nullptr;
}

std::uint64_t Loan::size() const {
  std::uint64_t total = 0;
  for (const BorrowedBlock& block : blocks) total += block.size;
  return total;
}

Spans Loan::spans() const {
  Spans all;
  for (const BorrowedBlock& borrowed : blocks) append_span(all, {borrowed.block, 1, borrowed.block});
  return all;
}

OriginFileIndex::OriginFileIndex(std::span<const OriginFile> files) {
  for (const OriginFile& file : files) starts_.push_back(starts_.back() + file.size);
}

OriginFileIndex::Place OriginFileIndex::place_of(const BorrowedBlock& block) const {
  const auto end = std::ranges::upper_bound(starts_, block.position);
  if (end == starts_.end() || block.size > *end - block.position)
    fail(ErrorClass::malformed, "borrowed block {} does not lie within one file", block.block);
  return {static_cast<std::size_t>(end - starts_.begin() - 1), block.position - *(end - 1)};
}

void check_origin(const Origin& origin) {
  const std::string_view location = origin.location;
  if (location.empty() || location.size() > limits::kPathSize)
    fail(ErrorClass::malformed, "its origin's location is empty or longer than {} bytes", limits::kPathSize);
  if (origin.is_on_hub() && !(is_hub_commit(origin.commit) && location.starts_with(kHubScheme) &&
                              is_hub_repository(location.substr(kHubScheme.size())))) {
    fail(ErrorClass::malformed, "its origin {} at {} is no commit on the hub", quote(location),
         quote(origin.commit));
  }
}

void check_borrowed_blocks(std::span<const BorrowedBlock> blocks, std::uint64_t block_count) {
  if (blocks.size() > limits::kBorrowedBlocks)
    fail(ErrorClass::limit, "it borrows more than {} blocks", limits::kBorrowedBlocks);
  std::uint64_t next = 0;
  for (const BorrowedBlock& borrowed : blocks) {
    if (borrowed.block < next || borrowed.block >= block_count)
      fail(ErrorClass::malformed, "borrowed block {} is out of order, or past the last", borrowed.block);
    if (borrowed.size == 0 || borrowed.size > kBlockSize)
      fail(ErrorClass::malformed, "borrowed block {} has {} bytes", borrowed.block, borrowed.size);
    next = std::uint64_t{borrowed.block} + 1;
  }
}

void check_origin_files(const Loan& loan) {
  if (loan.files.size() > limits::kOriginFiles)
    fail(ErrorClass::limit, "it borrows from more than {} files", limits::kOriginFiles);
  std::uint64_t room = limits::kCheckpointSize;
  for (const OriginFile& file : loan.files) {
    check_path(file.path);
    if (file.size > room)
      fail(ErrorClass::limit, "the files of its origin have more than {} bytes", limits::kCheckpointSize);
    room -= file.size;
  }
  const OriginFileIndex index(loan.files);
  for (const BorrowedBlock& block : loan.blocks) index.place_of(block);
}

bool is_hub_repository(std::string_view name) {
  const std::size_t slash = name.find('/');
  return is_hub_name(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_hub_name(name.substr(slash + 1)));
}

bool is_hub_commit(std::string_view text) { return text.size() == 40 && is_lower_hex(text); }

bool is_pin_name(std::string_view tag) {
  return tag.starts_with(kPinPrefix) && tag.size() > kPinPrefix.size() + kPinDigits &&
         tag[tag.size() - kPinDigits - 1] == '.' && is_lower_hex(tag.substr(tag.size() - kPinDigits));
}

std::string pin_name(const RunId& fork, std::string_view place) {
  constexpr std::size_t kLongestLabel = 48;
  const std::string digits = Sha256().update(fork.bytes).update(bytes_of(place)).finish().hex();
  std::string label(place.substr(place.size() - std::min(place.size(), kLongestLabel)));
  std::ranges::replace_if(
      label, [](char c) { return kNameCharacters.find(c) == std::string_view::npos; }, '-');
  label.erase(0, label.find_first_not_of(".-"));
  return fmt::format("{}{}.{}", kPinPrefix, label, digits.substr(0, kPinDigits));
}

}  // namespace pulsepack
