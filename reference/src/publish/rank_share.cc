#include "publish/rank_share.h"

#include <algorithm>

#include "base/fail.h"
#include "tensors/arrange.h"
#include "tensors/names.h"

namespace pulsepack {
namespace {

BlockSet owned_blocks(const Layout& layout, const TensorViews& tensors, const OwnedRanges& owned,
                      bool is_leader) {
  std::vector<const TensorView*> views = match_names(layout, tensors).views;
  views.resize(layout.items().size());
  BlockSet blocks(layout);
  for (std::size_t i = 0; i < views.size(); ++i) {
    const Item& item = layout.items()[i];
    const auto take = [&](std::uint64_t start, std::uint64_t end, std::uint64_t block_size) {
      const std::uint64_t first = divide_up(start, block_size);
      const std::uint64_t last = std::min(divide_up(end, block_size), item.block_count);
      if (first < last) blocks.append(item.first_block + first, last - first);
    };
    if (views[i] == nullptr) {
      if (is_leader) take(0, item.size, kBlockSize);
    } else if (const auto ranges = owned.find(views[i]->name); ranges != owned.end() && item.size != 0) {
      for (const auto& [start, end] : ranges->second)
        take(start, end, views[i]->size / item.size * kBlockSize);
    }
  }
  return blocks;
}

}  // namespace

RankShare::RankShare(const Repository& repository, bool is_leader, const EncodingOptions& encoding,
                     const Runtime& runtime)
    : repository_(repository), is_leader_(is_leader), encoding_(encoding), workers_(runtime) {}

void RankShare::capture(const TensorViews& tensors, const OwnedRanges& owned, const Arrangement& arrangement,
                        std::span<const std::string> exclude, CopyTime copy_time) {
  release();
  snapshot_.undo();
  // Only the leader's first capture gives notices about the arrangement.
  TensorCheckpoint whole =
      arrange(tensors, arrangement, is_leader_ && !layout_ ? workers_.runtime() : Runtime(), exclude);
  layout_ = whole.shared_layout();
  blocks_ = owned_blocks(*layout_, tensors, owned, is_leader_);
  copy_time_ = copy_time;
  if (copy_time == CopyTime::at_capture) return snapshot_.advance(whole, *blocks_, workers_);
  snapshot_.keep_if_fit(whole, *blocks_);
  source_.emplace(std::move(whole)).expect_changes();
  source_digests_ = {};
}

Bytes RankShare::serve(ByteView order) {
  try {
    return encode_rank_report(execute(decode_rank_order(order)));
  } catch (const Error& error) {
    return encode_rank_failure(error);
  }
}

RankReport RankShare::execute(const RankOrder& order) {
  if (attempt_ && order.kind == RankOrder::Kind::discard) attempt_->set_may_be_referenced(false);
  attempt_.reset();
  RankReport report{digest_of_shapes(layout())};
  Checkpoint* share = source_ ? &*source_ : snapshot_.advanced();
  if (share == nullptr) return report;
  LocalStepSource source(*share, blocks_.value(), encoding_, workers_);
  PackedBlocks packed;
  if (order.kind == RankOrder::Kind::hash) packed.encoded.digests = source.hash_blocks(order.scheme);
  if (order.kind == RankOrder::Kind::pack) packed = pack_blocks(source, order);
  if (order.kind == RankOrder::Kind::keep) keep(order.manifest);
  if (source_ && order.scheme == DigestScheme::sha256) source_digests_ = packed.encoded.digests;
  report.elements = packed.encoded.elements;
  report.packs = std::move(packed.packs);
  report.borrowed = std::move(packed.borrowed);
  for (const auto& [block, digest] : packed.encoded.digests.blocks()) {
    const BlockDigest* base = packed.encoded.base_checksums.find(block);
    report.blocks.push_back({block, digest, base != nullptr ? base->checksum : 0});
  }
  return report;
}

void RankShare::keep(const Digest& manifest) {
  if (!source_) return snapshot_.keep(manifest);
  try {
    if (copy_time_ == CopyTime::at_commit)
      snapshot_.replace(*source_, blocks_.value(), manifest, source_digests_, workers_);
  } catch (const std::exception& error) {
    // That includes a lack of memory, which must not fail a step that is committed.
    notify(workers_.runtime(), NoticeKind::fallback,
           fmt::format("the step is published, but no copy of it is kept: {}; the next publish reads it from "
                       "the store",
                       error.what()));
  }
}

PackedBlocks RankShare::pack_blocks(LocalStepSource& source, const RankOrder& order) {
  std::shared_ptr<Checkpoint> previous =
      order.base && !order.loan ? snapshot_.previous(order.base->manifest) : nullptr;
  const BlockSet& blocks = blocks_.value();
  // A block that builds on one with another number may need what another rank holds.
  for (std::uint64_t i = 0; previous && i < blocks.size(); ++i) {
    if (base_block_of(order.base.value().spans, blocks[i]).value_or(blocks[i]) != blocks[i]) previous.reset();
  }
  repository_.adopt_write_settings(order.bucket);
  attempt_ = std::make_unique<Attempt>(repository_, order.generation, workers_.runtime());
  PackedBlocks packed = source.pack_blocks(
      {order.step, order.base, previous.get(), order.scheme, false, order.loan}, *attempt_);
  // From here on the leader may commit, whether or not this rank hears of it.
  attempt_->set_may_be_referenced(true);
  return packed;
}

}  // namespace pulsepack
