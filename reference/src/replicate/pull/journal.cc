#include "replicate/pull/journal.h"

#include "base/fail.h"
#include "codec/block.h"
#include "kernels/checksum.h"

namespace pulsepack {
namespace {

static_assert(std::has_unique_object_representations_v<PatchHeader>);

[[noreturn]] void fail_damaged_patch(std::uint64_t offset) {
  fail(ErrorClass::corrupt, "the journal is damaged at byte {}", offset);
}

// A constant width turns each copy into one move.
template <typename Action>
void with_element_width(unsigned width, const Action& action) {
  if (width == 2) {
    action(std::integral_constant<std::size_t, 2>());
  } else {
    action(std::size_t{width});
  }
}

}  // namespace

void BlockPatch::make_room() {
  bytes_.resize(sizeof(PatchHeader) + (is_whole() ? header_.size : header_.count * (4 + header_.width)));
  store_le(bytes_.data(), header_);
}

void BlockPatch::encode(PatchHeader header, ByteView block, ConstIndexList positions) {
  header_ = header;
  header_.count = positions.size() * (4 + header.width) < block.size() ? positions.size() : 0;
  make_room();
  std::uint8_t* out = bytes_.data() + sizeof(PatchHeader);
  if (is_whole()) {
    std::ranges::copy(block, out);
  } else {
    std::memcpy(out, positions.data(), positions.size_bytes());
    out += positions.size_bytes();
    with_element_width(header.width, [&](auto width) {
      for (std::size_t i = 0; i < positions.size(); ++i)
        std::memcpy(out + i * width, &block[positions[i] * width], width);
    });
  }
  header_.checksum = checksum(bytes().subspan(sizeof(header_.checksum)));
  store_le(bytes_.data(), header_);
}

std::uint64_t BlockPatch::read(const File& journal, std::uint64_t offset) {
  std::array<std::uint8_t, sizeof(PatchHeader)> front{};
  journal.read_some_at(offset, front);
  header_ = load_le<PatchHeader>(front.data());
  if (header_.size > kBlockSize || header_.count > header_.size || header_.width == 0 || header_.width > 8)
    fail_damaged_patch(offset);
  make_room();
  if (journal.read_some_at(offset, bytes_) != bytes_.size() ||
      checksum(bytes().subspan(sizeof(header_.checksum))) != header_.checksum) {
    fail_damaged_patch(offset);
  }
  const std::uint32_t elements = header_.size / header_.width;
  for (std::size_t i = 0; i < header_.count; ++i) {
    if (position(i) >= elements) fail_damaged_patch(offset);
  }
  return offset + bytes_.size();
}

bool BlockPatch::apply(MutableByteView block) const {
  const ByteView from = values();
  if (is_whole()) std::ranges::copy(from, block.begin());
  with_element_width(header_.width, [&](auto width) {
    for (std::size_t i = 0; i < header_.count; ++i)
      std::memcpy(&block[position(i) * width], &from[i * width], width);
  });
  return checksum(block) == header_.result_checksum;
}

void JournalWriter::write(ByteView bytes) {
  if (!file_) {
    remove_file(path_);
    file_ = File::create(path_);
  }
  file_->write_at(size_, bytes);
  size_ += bytes.size();
}

void JournalWriter::finish(const CommitPlan& plan) {
  Bytes tail = encode_record(plan);
  append_le(tail, size_);
  write(tail);
  file_.value().sync();
}

CommitPlan read_commit_plan(const File& journal) {
  std::array<std::uint8_t, 8> last{};
  const std::uint64_t size = journal.status().size;
  if (size < last.size()) fail_damaged_patch(0);
  const std::uint64_t end = size - last.size();
  journal.read_at(end, last);
  const auto start = load_le<std::uint64_t>(last.data());
  if (start > end || end - start > 4 * kGiB) fail_damaged_patch(end);
  Bytes bytes(end - start);
  journal.read_at(start, bytes);
  CommitPlan plan;
  decode_record(bytes, plan);
  return plan;
}

}  // namespace pulsepack
