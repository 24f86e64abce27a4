#include "pipeline/delta_reader.h"

#include "base/fail.h"
#include "format/layout_pages.h"
#include "format/limits.h"
#include "kernels/checksum.h"
#include "pipeline/apply_block.h"

namespace pulsepack {
namespace {

constexpr std::string_view kUseTheRightBase = "give the checkpoint that the delta was made from";

}  // namespace

DeltaReader::DeltaReader(ByteSource source, const std::optional<PublicKey>& trust)
    : frames_(std::move(source), trust), begin_(decode_begin(frames_.next().payload)) {
  std::uint64_t size = 0;
  for (frame_ = frames_.next(); frame_.type < FrameType::chunk; frame_ = frames_.next()) {
    size += frame_.payload.size();
    if (size > limits::kLayoutSize)
      fail(ErrorClass::limit, "its lists are larger than {} bytes", limits::kLayoutSize);
    if (frame_.type == FrameType::spans) {
      decode_span_frame(frame_.payload, spans_);
    } else if (frame_.type == FrameType::tensors) {
      decode_page(frame_.payload, tensors_);
    } else {
      decode_delta_page(frame_.payload, frame_.type == FrameType::files ? files_ : base_files_,
                        begin_.has_segments);
    }
  }
  // Validates the paths before any file is opened by them.
  const Layout checked_base(base_files_, {});
  if (begin_.same_tensors && !tensors_.empty())
    fail(ErrorClass::malformed, "it both keeps and lists its tensors");
  if (begin_.single_file && (files_.size() != 1 || files_[0].kind == FileKind::empty_directory)) {
    fail(ErrorClass::malformed, "it claims a single file, and lists something else");
  }
}

const Layout& DeltaReader::bind(Checkpoint& base) {
  if (base.layout().block_count() != begin_.base_block_count) {
    fail(ErrorClass::wrong_base, "the base has {} blocks, and the delta builds on {}; {}",
         base.layout().block_count(), begin_.base_block_count, kUseTheRightBase);
  }
  base_ = &base;
  if (begin_.same_tensors) tensors_ = base.layout().tensors();
  try {
    layout_ = Layout(std::move(files_), std::move(tensors_));
  } catch (const Error& error) {
    if (!begin_.same_tensors) throw;
    fail_because(error, {}, "the delta's files and the base's tensors make no checkpoint: {}", error.what());
  }
  check_spans(spans_, layout_.block_count(), begin_.base_block_count);
  is_coded_.resize(layout_.block_count());
  return layout_;
}

void DeltaReader::read_chunks_through(std::uint64_t block) {
  while (frame_.type == FrameType::chunk && next_block_ <= block) {
    const DeltaChunk chunk = decode_chunk(frame_.payload, next_block_);
    if (chunk.blocks.back().block >= layout_.block_count())
      fail(ErrorClass::malformed, "it codes a block past the last");
    ByteReader payloads(chunk.payloads);
    for (const CodedBlock& coded : chunk.blocks) {
      const ByteView payload = payloads.take(coded.payload_size);
      pending_.emplace(coded.block, PendingBlock{coded, {payload.begin(), payload.end()}});
      is_coded_[coded.block] = true;
    }
    next_block_ = chunk.blocks.back().block + 1;
    frame_ = frames_.next();
  }
}

const DeltaReader::PendingBlock* DeltaReader::find_coded(std::uint64_t block) {
  const std::scoped_lock lock(mutex_);
  if (stream_error_) std::rethrow_exception(stream_error_);
  try {
    read_chunks_through(block);
  } catch (...) {
    stream_error_ = std::current_exception();
    throw;
  }
  const auto found = pending_.find(block);
  return found != pending_.end() ? &found->second : nullptr;
}

std::optional<DeltaReader::PendingBlock> DeltaReader::take_coded(std::uint64_t block) {
  if (find_coded(block) == nullptr) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  return std::move(pending_.extract(block).mapped());
}

// Only tensors that are patched in place lie on a device, and their blocks keep their numbers.
Device* DeltaReader::device_of(std::uint64_t block) const {
  return base_block_of(spans_, block) == block ? base_->device_of(block) : nullptr;
}

std::optional<DeviceBlock> DeltaReader::on_device(std::uint64_t block, EditRoom& room) {
  const PendingBlock* pending = find_coded(block);
  const std::size_t size = layout_.place_of(block).size;
  if (!room.hold(pending != nullptr ? pending->payload.size() : 0) || device_of(block) == nullptr ||
      base_->layout().place_of(block).size != size)
    return std::nullopt;
  std::optional<DeviceBlock> made = base_->on_device(block, room);
  if (made) made->starts_at_current = true;
  if (!made || pending == nullptr) return made;
  const std::optional<DeviceEdit> edit = edit_of_coded_block(pending->coded, pending->payload, size, room);
  if (!edit) return std::nullopt;
  // The first edit changes nothing, and checks the base.
  made->edits = {{{}, pending->coded.base_checksum}, *edit};
  return made;
}

TracedBlock DeltaReader::read_traced(std::uint64_t block, MutableByteView scratch) {
  const std::optional<PendingBlock> pending = take_coded(block);
  ByteView base;
  if (!pending || needs_base(pending->coded.encoding)) {
    const std::optional<std::uint64_t> base_block = base_block_of(spans_, block);
    if (!base_block) fail(ErrorClass::malformed, "block {} needs a base and has none", block);
    const BlockPlace place = base_->layout().place_of(*base_block);
    const auto refuse_base = [&] {
      fail(ErrorClass::wrong_base, "{} is not what the delta builds on; {}",
           base_->layout().describe(place.item), kUseTheRightBase);
    };
    if (place.size != scratch.size()) refuse_base();
    base = base_->read(*base_block, scratch);
    if (!pending) return {base};
    if (checksum(base) != pending->coded.base_checksum) refuse_base();
  }
  return {scratch, apply_coded_block(pending->coded, pending->payload, base, scratch).sums};
}

CheckedDigests DeltaReader::apply(BlockPass pass, Workers& workers) {
  std::vector<std::uint64_t> kept;
  pass.finish = [&, callers = std::move(pass.finish)](const Block& visited) {
    if (callers) callers(visited);
    const std::scoped_lock lock(mutex_);
    if (!is_coded_[visited.number]) kept.push_back(visited.checksum());
  };
  const DigestTable found = run_pass({layout_, all_items(layout_)}, *this, workers, pass);
  read_chunks_through(UINT64_MAX);
  const DeltaEnd end = decode_end(frame_.payload);
  if (checksum_of_list(kept) != end.kept_checksum) {
    fail(ErrorClass::wrong_base,
         "a part of the base that the delta leaves alone is not what it builds on; {}", kUseTheRightBase);
  }
  if (pass.hashing != Verification::digest) return {};
  if (digests_of_pass(pass.scheme, layout_, found) != end.digests) {
    fail(ErrorClass::mismatch, "the result does not match the digests in the delta");
  }
  return {end.digests.weights, end.digests.checkpoint};
}

ContentDigest DeltaReader::apply_to_tensors(BlockPass pass, Workers& workers) {
  pass.hashing = Verification::digest;
  ItemSet tensors(layout_.tensors().size(), true);
  tensors.resize(layout_.items().size());
  const std::vector<ItemDigest> items =
      run_pass({layout_, tensors}, *this, workers, pass).item_digests(layout_);
  while (frame_.type == FrameType::chunk) {
    read_chunks_through(next_block_);
    pending_.clear();
  }
  const ContentDigest weights = decode_end(frame_.payload).digests.weights;
  // The coded blocks have passed their checksums, so the fault is in an unchanged block, a name or a shape.
  if (digests_of(pass.scheme, layout_, items).weights != weights) {
    fail(ErrorClass::wrong_base, "the result does not have the delta's weights digest; {}", kUseTheRightBase);
  }
  return weights;
}

}  // namespace pulsepack
