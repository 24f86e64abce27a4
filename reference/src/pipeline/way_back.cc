#include "pipeline/way_back.h"

#include "base/fail.h"
#include "checkpoint/state_folder.h"
#include "codec/block_encoder.h"
#include "pipeline/apply_block.h"

namespace pulsepack {
namespace {

// Past these, an anchor is not much dearer than the way back.
constexpr std::uint64_t kStepSizesPerWay = 4;
constexpr std::uint64_t kMostUpdates = 256;

// The files are numbered from 0. Each is a row of CodedBlock structs, with a payload after each.
fs::path folder_in(const fs::path& directory) { return state_folder_of(directory) / "to-origin"; }
fs::path file_in(const fs::path& folder, std::uint64_t number) { return folder / std::to_string(number); }
fs::path draft_in(const fs::path& folder) { return folder / "draft"; }

std::vector<std::uint64_t> file_sizes_in(const fs::path& folder) {
  std::vector<std::uint64_t> sizes;
  for (std::error_code absent; sizes.size() < kMostUpdates;) {
    const std::uint64_t size = fs::file_size(file_in(folder, sizes.size()), absent);
    if (absent) break;
    sizes.push_back(size);
  }
  return sizes;
}

}  // namespace

WayBackWriter::WayBackWriter(const fs::path& directory, const Layout& layout, bool from_origin)
    : layout_(layout),
      folder_(folder_in(directory)),
      from_origin_(from_origin),
      room_(layout.total_size() / kStepSizesPerWay) {
  if (!from_origin) {
    for (const std::uint64_t size : file_sizes_in(folder_)) {
      room_ -= std::min(room_, size);
      ++number_;
    }
    if (number_ == 0 || number_ == kMostUpdates) return;
  }
  try {
    make_directories(folder_);
    remove_file(draft_in(folder_));
    file_ = File::create(draft_in(folder_));
  } catch (const Error&) {
    is_given_up_ = true;
  }
}

WayBackWriter::~WayBackWriter() {
  if (file_) discard(file_->path());
}

void WayBackWriter::add(std::uint64_t block, ByteView before, ByteView after) {
  if (is_given_up_) return;
  thread_local BlockEncoder encoder({Encoding::fast});
  thread_local Bytes payload;
  ChecksumPair sums;
  const auto encoding =
      encoder.encode(after, before, layout_.items()[layout_.place_of(block).item].format, payload, &sums);
  if (!encoding) return;
  const CodedBlock coded{0, sums.base, sums.block.checksum, static_cast<std::uint32_t>(payload.size()),
                         *encoding};
  const std::scoped_lock lock(mutex_);
  try {
    if (size_ + sizeof coded + payload.size() > room_) is_given_up_ = true;
    if (is_given_up_) return file_.value().resize(0);
    file_.value().write_at(size_, std::bit_cast<std::array<std::uint8_t, sizeof coded>>(coded));
    file_.value().write_at(size_ + sizeof coded, payload);
    size_ += sizeof coded + payload.size();
  } catch (const Error&) {
    is_given_up_ = true;
    discard(folder_);
  }
}

void WayBackWriter::finish() {
  try {
    if (!file_ || is_given_up_) return discard(folder_);
    if (size_ == 0 && !from_origin_) return;
    for (std::uint64_t old = from_origin_ ? file_sizes_in(folder_).size() : 0; old-- > 0;)
      remove_file(file_in(folder_, old));
    rename_path(draft_in(folder_), file_in(folder_, number_));
  } catch (const Error&) {
    discard(folder_);
  }
}

void forget_way_back(const fs::path& directory) {
  if (is_present(folder_in(directory))) discard(folder_in(directory));
}

WayBack::WayBack(const fs::path& directory, const LocalBlocks& held)
    : held_(held), files_([folder = folder_in(directory)](std::uint32_t file) {
        return File::open(file_in(folder, file));
      }) {
  const std::vector<std::uint64_t> sizes = file_sizes_in(folder_in(directory));
  if (sizes.empty()) return;
  oldest_.checksums = held.checksums;
  for (auto file = static_cast<std::uint32_t>(sizes.size()); file-- > 0;) {
    std::map<std::uint64_t, Undo> by_checksum;
    std::array<std::uint8_t, sizeof(CodedBlock)> header{};
    for (std::uint64_t offset = 0; files_.get(file)->read_some_at(offset, header) == header.size();) {
      const Undo undo{std::bit_cast<CodedBlock>(header), file, offset + header.size()};
      offset = undo.offset + undo.coded.payload_size;
      // A power cut may have left anything here.
      if (undo.coded.payload_size == 0 || undo.coded.payload_size > kMaxPayloadSize || offset > sizes[file])
        break;
      by_checksum.emplace(undo.coded.base_checksum, undo);
    }
    for (const auto& [block, digest] : held.checksums.blocks()) {
      const auto undo = by_checksum.find(oldest_.checksums.find(block)->checksum);
      if (undo == by_checksum.end()) continue;
      undos_[block].push_back(undo->second);
      oldest_.checksums.set(block, {.checksum = undo->second.coded.result_checksum});
    }
  }
}

ByteView WayBack::read(std::uint64_t block, MutableByteView scratch) {
  ByteView bytes = held_.source->read(block, scratch);
  const auto undos = undos_.find(block);
  if (undos == undos_.end()) return bytes;
  try {
    Bytes payload;
    for (const Undo& undo : undos->second) {
      payload.resize(undo.coded.payload_size);
      files_.get(undo.file)->read_at(undo.offset, payload);
      apply_coded_block(undo.coded, payload, bytes, scratch);
      bytes = scratch;
    }
  } catch (const Error& error) {
    fail(ErrorClass::wrong_base, "the directory's way back to its origin is damaged: {}", error.what());
  }
  return bytes;
}

}  // namespace pulsepack
