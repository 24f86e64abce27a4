#include "pipeline/edge_builder.h"

#include <algorithm>

#include "base/fail.h"
#include "pipeline/edge_writer.h"
#include "pipeline/replay_plan.h"

namespace pulsepack {

EdgeBuilder::EdgeBuilder(Attempt& attempt, const Manifest& target, const Layout& layout, const ItemSet& items,
                         const StoredStep* base)
    : attempt_(attempt),
      job_{.step = target.step, .scheme = target.digest_scheme},
      base_(base),
      edge_{.block_count = layout.block_count()} {
  if (base == nullptr) return;
  const Layout& base_layout = *base->contents.layout;
  edge_.base = base->contents.ref.sha256;
  edge_.base_block_count = base_layout.block_count();
  edge_.spans = match_blocks(base_layout, base->kept(), layout);
  if (std::ranges::find(items, false) == items.end()) return;
  edge_.spans = filter_spans(edge_.spans, [&](std::uint64_t block, std::uint64_t) -> bool {
    return items[layout.place_of(block).item];
  });
}

void EdgeBuilder::borrow(Loan offered) {
  edge_.base.reset();
  edge_.spans.clear();
  for (const BorrowedBlock& block : offered.blocks)
    append_span(edge_.spans, {block.block, 1, base_ != nullptr ? block.position : block.block});
  job_.loan = std::move(offered);
}

void EdgeBuilder::set_loan(Loan loan) {
  edge_.loan = loan.blocks.empty() ? std::nullopt : std::optional(std::move(loan));
}

void EdgeBuilder::add_packs(std::vector<Pack> packs) {
  std::ranges::move(packs, std::back_inserter(edge_.packs));
}

const DigestTable& EdgeBuilder::encode(StepSource& target, const BaseBlocks& base, Workers& workers) {
  PackJob job = job_;
  job.local_base = base.local;
  if (base_ != nullptr) {
    job.base = {base_->contents.ref.sha256, edge_.base_block_count, edge_.spans, base.path};
  } else if (job.loan) {
    job.base = {{}, edge_.block_count, edge_.spans};
  }
  if (base.local != nullptr && base.local->layout().tensors() != base_->contents.layout->tensors())
    fail(ErrorClass::wrong_base, "the base has other tensors than step {}", number_of(base_->record.step));
  try {
    PackedBlocks packed = target.pack_blocks(job, attempt_);
    if (base_ != nullptr) check_base(packed.encoded.base_checksums, base, workers);
    add_packs(std::move(packed.packs));
    if (job.loan) set_loan(job.loan->of(std::move(packed.borrowed)));
    digests_ = std::move(packed.encoded.digests);
    elements_ = packed.encoded.elements;
  } catch (const Error&) {
    target.discard_packs();
    throw;
  }
  return digests_;
}

void EdgeBuilder::check_base(const DigestTable& read, const BaseBlocks& base, Workers& workers) const {
  const Layout& layout = *base_->contents.layout;
  const auto refuse = [&](std::size_t item) {
    if (base.local == nullptr && job_.loan)
      fail(ErrorClass::mismatch, "the origin is damaged: {}", describe_mismatch(base_->contents, item));
    if (base.local == nullptr) fail_wrong_path(base.path, base_->contents, item);
    fail(ErrorClass::wrong_base, "{} of the base is not as step {} has it", layout.describe(item),
         number_of(base_->record.step));
  };
  DigestTable checksums;
  for (const auto& [block, digest] : read.blocks()) {
    // Two blocks may share a base block, which must not have changed between the two reads.
    const std::uint64_t base_block = base_block_of(edge_.spans, block).value();
    const BlockDigest* earlier = checksums.find(base_block);
    if (earlier != nullptr && *earlier != digest) refuse(layout.place_of(base_block).item);
    checksums.set(base_block, digest);
  }
  if (base.local != nullptr) {
    // An item's checksum covers all its blocks, also those that the new step has no use for.
    BlockSet unread(layout);
    for (std::uint64_t block = 0; block < layout.block_count(); ++block) {
      if (checksums.find(block) == nullptr) unread.append(block, 1);
    }
    checksums.merge(run_pass(unread, *base.local, workers, {"checking the base", Verification::checksum}));
  }
  if (const auto wrong = first_wrong_item(base_->contents, checksums, Verification::checksum)) refuse(*wrong);
}

BuiltEdge EdgeBuilder::finish(const StepContents& target) {
  if (const auto wrong = first_wrong_item(target, digests_, Verification::digest))
    fail(ErrorClass::mismatch, "{}", describe_mismatch(target, *wrong));
  edge_.target = target.ref.sha256;
  if (!edge_.base) {
    edge_.spans.clear();
    edge_.base_block_count = 0;
  }
  EdgeWriter writer(attempt_, edge_.base ? ObjectKind::delta : ObjectKind::anchor, job_.step);
  EdgeRecord record = writer.write_root(edge_, edge_.base ? base_->record.serial : kNoBase);
  return {std::move(record), std::move(edge_)};
}

}  // namespace pulsepack
