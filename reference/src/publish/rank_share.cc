#include "publish/rank_share.h"

#include <algorithm>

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
                        std::span<const std::string> exclude) {
  snapshot_.undo();
  // Only the leader's first capture gives notices about the arrangement.
  TensorCheckpoint whole =
      arrange(tensors, arrangement, is_leader_ && !layout_ ? workers_.runtime() : Runtime(), exclude);
  layout_ = whole.shared_layout();
  blocks_ = owned_blocks(*layout_, tensors, owned, is_leader_);
  snapshot_.advance(whole, *blocks_, workers_);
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
  Checkpoint* share = snapshot_.advanced();
  if (share == nullptr) return report;
  LocalStepSource source(*share, blocks_.value(), encoding_, workers_);
  PackedBlocks packed;
  if (order.kind == RankOrder::Kind::hash) packed.encoded.digests = source.hash_blocks(order.scheme);
  if (order.kind == RankOrder::Kind::pack) packed = pack_blocks(source, order);
  if (order.kind == RankOrder::Kind::keep) snapshot_.keep(order.manifest);
  report.elements = packed.encoded.elements;
  report.packs = std::move(packed.packs);
  report.borrowed = std::move(packed.borrowed);
  for (const auto& [block, digest] : packed.encoded.digests.blocks()) {
    const BlockDigest* base = packed.encoded.base_checksums.find(block);
    report.blocks.push_back({block, digest, base != nullptr ? base->checksum : 0});
  }
  return report;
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
