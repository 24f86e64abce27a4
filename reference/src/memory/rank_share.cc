#include "memory/rank_share.h"

#include <algorithm>

#include "base/fail.h"
#include "memory/arrange.h"
#include "memory/names.h"

namespace pulsepack {
namespace {

class OneBlockAccess final : public TensorAccess {
 public:
  OneBlockAccess(BlockSource& source, std::uint64_t block) : source_(source), block_(block) {}

  void read(std::uint64_t /*offset*/, MutableByteView out) override {
    const ByteView bytes = source_.read(block_, out);
    if (bytes.data() != out.data()) std::ranges::copy(bytes, out.begin());
  }

 private:
  BlockSource& source_;
  std::uint64_t block_;
};

// Named so that the tensors sort as the blocks do, with a dtype that the encoder reads in the same way.
TensorView block_as_tensor(Checkpoint& whole, std::uint64_t block) {
  const Layout& layout = whole.layout();
  const BlockPlace place = layout.place_of(block);
  const ElementFormat format = layout.items()[place.item].format;
  const bool is_bytes = format.width == 1 && format.exponent_bits == 0;
  const std::string dtype = is_bytes ? "U8" : layout.tensors()[place.item].dtype;
  return {.name = fmt::format("block {:09}", block),
          .dtype = dtype,
          .shape = {place.size * 8 / find_dtype(dtype)->bits},
          .size = place.size,
          .access = std::make_shared<OneBlockAccess>(whole, block)};
}

std::vector<std::uint64_t> held_blocks(const Layout& layout, const TensorViews& tensors,
                                       const HeldRanges& held, bool is_leader) {
  std::vector<const TensorView*> views = match_names(layout, tensors).views;
  views.resize(layout.items().size());
  std::vector<std::uint64_t> blocks;
  for (std::size_t i = 0; i < views.size(); ++i) {
    const Item& item = layout.items()[i];
    const auto take = [&](std::uint64_t start, std::uint64_t end, std::uint64_t block_size) {
      for (std::uint64_t n = divide_up(start, block_size); n < divide_up(end, block_size); ++n)
        blocks.push_back(item.first_block + n);
    };
    if (views[i] == nullptr) {
      if (is_leader) take(0, item.size, kBlockSize);
    } else if (const auto ranges = held.find(views[i]->name); ranges != held.end() && item.size != 0) {
      for (const auto& [start, end] : ranges->second)
        take(start, end, views[i]->size / item.size * kBlockSize);
    }
  }
  return blocks;
}

}  // namespace

RankShare::RankShare(Store& store, bool is_leader, const EncodingOptions& encoding, const Runtime& runtime)
    : store_(store), is_leader_(is_leader), encoding_(encoding), workers_(runtime) {}

void RankShare::capture(const TensorViews& tensors, const HeldRanges& held, const Arrangement& arrangement) {
  snapshot_.undo();
  // What there is to say about the arrangement is said once.
  TensorCheckpoint whole =
      arrange(tensors, arrangement, is_leader_ && !layout_ ? workers_.runtime() : Runtime());
  layout_ = whole.shared_layout();
  blocks_ = held_blocks(*layout_, tensors, held, is_leader_);
  if (blocks_.empty()) return;
  TensorViews views;
  for (const std::uint64_t block : blocks_) views.push_back(block_as_tensor(whole, block));
  TensorCheckpoint share = arrange(views, {}, workers_.runtime());
  snapshot_.advance(share, workers_.runtime());
}

Bytes RankShare::serve(ByteView order) {
  try {
    return encode_rank_report(obey(decode_rank_order(order)));
  } catch (const Error& error) {
    return encode_rank_failure(error);
  }
}

RankReport RankShare::obey(const RankOrder& order) {
  if (attempt_ && order.kind == RankOrder::Kind::discard) attempt_->set_may_be_referenced(false);
  attempt_.reset();
  RankReport report{digest_of_shapes(layout())};
  Checkpoint* share = snapshot_.advanced();
  if (share == nullptr) return report;
  if (order.kind == RankOrder::Kind::hash) hash_blocks(*share, report);
  if (order.kind == RankOrder::Kind::pack) pack_blocks(*share, order, report);
  if (order.kind == RankOrder::Kind::keep) snapshot_.keep(order.manifest);
  return report;
}

// All but the header, which comes last.
ItemSet RankShare::block_items(const Checkpoint& share) const {
  ItemSet items(blocks_.size(), true);
  items.resize(share.layout().items().size());
  return items;
}

void RankShare::hash_blocks(Checkpoint& share, RankReport& report) {
  const auto note = [&](const VisitedBlock& visited) {
    report.blocks.push_back({.number = blocks_[visited.block], .checksum = visited.checksum});
  };
  const std::vector<ItemDigest> items = visit_blocks(share.layout(), block_items(share), share, workers_,
                                                     {.activity = "comparing", .in_order = note});
  for (std::size_t i = 0; i < blocks_.size(); ++i) report.blocks[i].hash = items[i].hash;
}

void RankShare::pack_blocks(Checkpoint& share, const RankOrder& order, RankReport& report) {
  PackJob job{order.step, order.base};
  std::shared_ptr<Checkpoint> previous;
  std::vector<std::size_t> with_base;
  if (order.base) {
    previous = snapshot_.previous(order.base->manifest);
    Spans in_store;
    Spans in_previous;
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const std::optional<std::uint64_t> base = base_block_of(order.base->spans, blocks_[i]);
      if (!base) continue;
      if (*base != blocks_[i]) previous.reset();
      with_base.push_back(i);
      append_span(in_store, {i, 1, *base});
      append_span(in_previous, {i, 1, i});
    }
    job.base->spans = previous ? in_previous : in_store;
    job.local_base = previous.get();
  }

  std::vector<std::optional<std::uint64_t>> coded_checksums(blocks_.size());
  LocalStepSource source(share, block_items(share), encoding_, workers_, [&](CodedBlock& coded) {
    coded_checksums[coded.block] = coded.result_checksum;
    coded.block = blocks_[coded.block];
  });
  attempt_ = std::make_unique<Attempt>(store_, order.generation, workers_.runtime());
  PackedBlocks packed = source.pack_blocks(job, *attempt_);
  // From here on the leader may commit, whether or not this rank hears of it.
  attempt_->set_may_be_referenced(true);

  report.packs = std::move(packed.packs);
  report.blocks.resize(blocks_.size());
  for (std::size_t i = 0; i < with_base.size(); ++i)
    report.blocks[with_base[i]].base_checksum = packed.encoded.base_checksums[i].second;
  for (std::size_t i = 0; i < blocks_.size(); ++i) {
    RankReport::Block& block = report.blocks[i];
    block.number = blocks_[i];
    block.hash = packed.encoded.items[i].hash;
    block.checksum = coded_checksums[i].value_or(block.base_checksum);
  }
}

}  // namespace pulsepack
