#include "pull/journal.h"

#include <algorithm>

#include "base/fail.h"
#include "kernels/checksum.h"

namespace pulsepack {
namespace {

static_assert(std::has_unique_object_representations_v<PatchHeader>);

[[noreturn]] void fail_damaged_patch(std::uint64_t offset) {
  fail(ErrorClass::corrupt, "the journal is damaged at byte {}", offset);
}

std::uint64_t checksum_of_record(ByteView patch) {
  return checksum(patch.subspan(sizeof(PatchHeader::checksum)));
}

}  // namespace

BlockPatch read_patch(const File& journal, std::uint64_t& offset, ChangeStorage::Buffer& buffer) {
  std::array<std::uint8_t, sizeof(PatchHeader)> front{};
  journal.read_some_at(offset, front);
  const auto header = load_le<PatchHeader>(front.data());
  if (header.size > kBlockSize || header.count > header.size || !std::has_single_bit(header.width) ||
      header.width > 8)
    fail_damaged_patch(offset);
  const std::size_t value_size = header.count == 0 ? header.size : header.count * header.width;
  const std::size_t size = front.size() + std::size_t{4} * header.count + value_size;
  buffer.resize(divide_up(size, 4));
  const MutableByteView bytes(reinterpret_cast<std::uint8_t*>(buffer.data()), size);
  if (journal.read_some_at(offset, bytes) != size || checksum_of_record(bytes) != header.checksum)
    fail_damaged_patch(offset);
  const ConstIndexList positions = std::span(buffer).subspan(front.size() / 4, header.count);
  if (!positions.empty() && std::ranges::max(positions) >= header.size / header.width)
    fail_damaged_patch(offset);
  offset += size;
  return {header, {positions, bytes.last(value_size)}};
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

void JournalWriter::put(const Block& block, BlockChange change) {
  thread_local Bytes patch;
  patch.clear();
  append_le(patch, PatchHeader{.result_checksum = block.checksum(),
                               .offset = block.place.file_offset,
                               .file = plan_files_[block.place.file],
                               .size = static_cast<std::uint32_t>(block.place.size),
                               .count = static_cast<std::uint32_t>(change.positions.size()),
                               .width = layout_.items()[block.place.item].format.width});
  append(patch,
         {reinterpret_cast<const std::uint8_t*>(change.positions.data()), change.positions.size_bytes()});
  append(patch, change.values);
  store_le(patch.data(), checksum_of_record(patch));
  const std::scoped_lock lock(mutex_);
  offsets_[block.number] = size_;
  append_bytes(patch);
}

BlockChange JournalWriter::get(std::uint64_t block, Buffer& buffer) const {
  std::uint64_t offset = offsets_.at(block);
  return read_patch(File::open(path_), offset, buffer).change;
}

void JournalWriter::append_bytes(ByteView bytes) {
  if (!file_) {
    remove_file(path_);
    file_ = File::create(path_);
  }
  file_->write_at(size_, bytes);
  size_ += bytes.size();
}

void JournalWriter::add_patches_to(CommitPlan& plan) const {
  plan.patch_count = offsets_.size();
  for (const auto& [block, offset] : offsets_)
    plan.actions[plan_files_[layout_.place_of(block).file]] = FileAction::patch;
}

void JournalWriter::finish(const CommitPlan& plan) {
  Bytes tail = encode_record(plan);
  append_le(tail, size_);
  append_bytes(tail);
  std::exchange(file_, std::nullopt).value().sync();
}

}  // namespace pulsepack
