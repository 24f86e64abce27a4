// The rank that gathers the others' hashes and packs, and commits ("Several machines" in spec/writing.md).
#include <algorithm>

#include "base/fail.h"
#include "publish/rank_share.h"

namespace pulsepack {
namespace {

// A rank with one pack inlines its index, and those of many ranks would not fit into one root.
void store_excess_indexes(std::vector<Pack>& packs, const PackJob& job, Attempt& attempt) {
  std::uint64_t inlined = 0;
  for (Pack& pack : packs) {
    inlined += pack.index.inlined.size();
    if (pack.index.stored || inlined <= 16 * kMiB) continue;
    pack.index = {attempt.put_new({ObjectKind::pack_index, job.step, job.kind()}, pack.index.inlined)};
  }
}

class RanksAsSource final : public StepSource {
 public:
  RanksAsSource(const StepPublisher& steps, const Layout& layout, const AskRanks& ask)
      : steps_(steps), layout_(layout), ask_(ask) {}

  const Layout& layout() const override { return layout_; }

  void check_unchanged() const override {
    if (lost_rank_)
      fail(ErrorClass::unavailable, "rank {} died or stopped answering; restart all ranks", *lost_rank_);
  }

  DigestTable hash_blocks(DigestScheme scheme) override {
    return gather({.kind = RankOrder::Kind::hash, .scheme = scheme}).encoded.digests;
  }

  PackedBlocks pack_blocks(const PackJob& job, Attempt& attempt) override {
    PackedBlocks all = gather({RankOrder::Kind::pack,
                               attempt.generation(),
                               job.step,
                               job.base,
                               {},
                               steps_.bucket_settings(),
                               job.scheme,
                               job.loan});
    std::ranges::sort(all.borrowed, {}, &BorrowedBlock::block);
    std::ranges::sort(all.packs, {}, &Pack::first_block);
    store_excess_indexes(all.packs, job, attempt);
    return all;
  }

  void discard_packs() override { ask_(encode_rank_order({RankOrder::Kind::discard})); }

 private:
  PackedBlocks gather(const RankOrder& order) {
    const std::vector<std::optional<Bytes>> replies = ask_(encode_rank_order(order));
    if (const auto lost = std::ranges::find_if(replies, std::logical_not()); lost != replies.end())
      lost_rank_ = lost - replies.begin();
    check_unchanged();
    const Digest tensors = digest_of_shapes(layout_);
    PackedBlocks all;
    std::uint64_t count = 0;
    for (std::size_t rank = 0; rank < replies.size(); ++rank) {
      const RankReport report = decode_rank_report(replies[rank].value(), rank);
      if (report.tensors != tensors)
        fail(ErrorClass::usage,
             "rank {} has other tensors than rank 0; give all ranks the same base and dtype", rank);
      for (const RankReport::Block& block : report.blocks) {
        ++count;
        all.encoded.digests.set(block.number, block.digest);
        if (order.base && base_block_of(order.base->spans, block.number))
          all.encoded.base_checksums.set(block.number, {.checksum = block.base_checksum});
      }
      all.encoded.elements.add(report.elements);
      all.packs.insert(all.packs.end(), report.packs.begin(), report.packs.end());
      all.borrowed.insert(all.borrowed.end(), report.borrowed.begin(), report.borrowed.end());
    }
    if (count != layout_.block_count() || count != all.encoded.digests.blocks().size())
      fail(ErrorClass::usage, "the ranks do not hold each block once; give all ranks the same base");
    return all;
  }

  const StepPublisher& steps_;
  const Layout& layout_;
  const AskRanks& ask_;
  std::optional<std::ptrdiff_t> lost_rank_;
};

}  // namespace

Published lead_ranks(StepPublisher& steps, const Layout& layout, const StepOptions& options,
                     const AskRanks& ask) {
  RanksAsSource source(steps, layout, ask);
  steps.leave_out_merges();
  steps.read_back_repeats();
  const Published published = steps.publish(source, options, {});
  ask(encode_rank_order({.kind = RankOrder::Kind::keep, .manifest = published.manifest}));
  return published;
}

}  // namespace pulsepack
