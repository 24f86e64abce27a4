#include "memory/rank_leader.h"

#include <algorithm>

#include "base/fail.h"
#include "memory/rank_messages.h"

namespace pulsepack {
namespace {

// A rank with one pack inlines its index, and those of many ranks would not fit into one root.
void store_excess_indexes(std::vector<Pack>& packs, const PackJob& job, Attempt& attempt) {
  std::uint64_t inlined = 0;
  for (Pack& pack : packs) {
    inlined += pack.index.inlined.size();
    if (pack.index.stored || inlined <= 16 * kMiB) continue;
    pack.index = {attempt.put_new(job.base ? "deltas" : "anchors",
                                  fmt::format("step{}.index", number_of(job.step)), pack.index.inlined)};
  }
}

class RanksAsSource final : public StepSource {
 public:
  RanksAsSource(const Layout& layout, const AskRanks& ask) : layout_(layout), ask_(ask) {}

  const Layout& layout() const override { return layout_; }

  void check_unchanged() const override {
    if (lost_rank_)
      fail(ErrorClass::unavailable, "rank {} died or stopped answering; restart all ranks", *lost_rank_);
  }

  std::vector<ItemDigest> hash_items() override { return item_digests(gather({RankOrder::Kind::hash})); }

  PackedBlocks pack_blocks(const PackJob& job, Attempt& attempt) override {
    try {
      RankReport all = gather({RankOrder::Kind::pack, attempt.generation(), job.step, job.base});
      EncodeResult encoded{item_digests(all)};
      for (const RankReport::Block& block : all.blocks) {
        if (const auto base = job.base ? base_block_of(job.base->spans, block.number) : std::nullopt)
          encoded.base_checksums.emplace_back(*base, block.base_checksum);
      }
      if (job.check) job.check(encoded);
      std::ranges::sort(all.packs, {}, &Pack::first_block);
      store_excess_indexes(all.packs, job, attempt);
      return {std::move(encoded), std::move(all.packs)};
    } catch (const Error&) {
      ask_(encode_rank_order({RankOrder::Kind::discard}));
      throw;
    }
  }

 private:
  // The result has each block once, in order.
  RankReport gather(const RankOrder& order) {
    const std::vector<std::optional<Bytes>> replies = ask_(encode_rank_order(order));
    if (const auto lost = std::ranges::find_if(replies, std::logical_not()); lost != replies.end())
      lost_rank_ = lost - replies.begin();
    check_unchanged();
    RankReport all{digest_of_shapes(layout_)};
    for (std::size_t rank = 0; rank < replies.size(); ++rank) {
      const RankReport report = decode_rank_report(replies[rank].value(), rank);
      if (report.tensors != all.tensors)
        fail(ErrorClass::usage,
             "rank {} has other tensors than rank 0; give all ranks the same base and dtype", rank);
      all.blocks.insert(all.blocks.end(), report.blocks.begin(), report.blocks.end());
      all.packs.insert(all.packs.end(), report.packs.begin(), report.packs.end());
    }
    std::ranges::sort(all.blocks, {}, &RankReport::Block::number);
    std::uint64_t next = 0;
    const auto is_next = [&](const RankReport::Block& block) { return block.number == next++; };
    if (!std::ranges::all_of(all.blocks, is_next) || next != layout_.block_count())
      fail(ErrorClass::usage, "the ranks do not hold each block once; give all ranks the same base");
    return all;
  }

  std::vector<ItemDigest> item_digests(const RankReport& all) const {
    std::vector<ItemDigest> digests;
    TreeHasher tree;
    for (const Item& item : layout_.items()) {
      std::vector<std::uint64_t> checksums;
      for (const RankReport::Block& block :
           std::span(all.blocks).subspan(item.first_block, item.block_count)) {
        tree.add(block.hash);
        checksums.push_back(block.checksum);
      }
      digests.push_back({tree.finish(), checksum_of_list(checksums)});
    }
    return digests;
  }

  const Layout& layout_;
  const AskRanks& ask_;
  std::optional<std::ptrdiff_t> lost_rank_;
};

}  // namespace

Published lead_ranks(StepPublisher& steps, const Layout& layout, const StepOptions& options,
                     const AskRanks& ask) {
  RanksAsSource source(layout, ask);
  const Published published = steps.publish(source, options, {});
  ask(encode_rank_order({.kind = RankOrder::Kind::keep, .manifest = published.manifest}));
  return published;
}

}  // namespace pulsepack
