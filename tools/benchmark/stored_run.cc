#include "stored_run.h"

#include "base/fail.h"
#include "pipeline/edge_writer.h"
#include "pipeline/replay.h"
#include "pipeline/step_contents.h"
#include "pipeline/step_source.h"
#include "tensors/staged_update.h"

namespace pulsepack::bench {
namespace {

TensorCheckpoint tensors_of(Snapshot& weights) {
  TensorViews views;
  for (const TensorEntry& entry : weights.layout().tensors()) {
    views.push_back(
        {entry.name, entry.dtype, entry.shape, weights.item(views.size()).data(), entry.size, true});
  }
  return {weights.shared_layout(), std::move(views)};
}

class Pulsepack final : public Method {
 public:
  Pulsepack(const EncodingOptions& options, DigestScheme scheme, Workers& workers)
      : run_(options, scheme, workers) {}

  void forget() override { run_.clear(); }
  std::uint64_t encode(Snapshot* base, Snapshot& target) override { return run_.add(base, target); }
  bool offers(Checks /*checks*/) const override { return true; }
  void apply(Snapshot& weights, Checks checks) override { run_.apply(weights, 0, 1, checks); }

 private:
  StoredRun run_;
};

}  // namespace

std::uint64_t StoredRun::add(Snapshot* base, Snapshot& target) {
  const Layout& layout = target.layout();
  const ItemSet items = all_items(layout);
  PackJob job{.local_base = base, .scheme = scheme_};
  Edge edge{.block_count = layout.block_count()};
  if (base != nullptr) {
    edge = {{}, Digest{}, layout.block_count(), layout.block_count(), identity_spans(layout, items)};
    job.base = {.spans = edge.spans};
  }
  Attempt attempt(Repository(store_), 0, workers_.runtime());
  attempt.set_may_be_referenced(true);
  PackedBlocks packed =
      LocalStepSource(target, {layout, items}, options_, workers_).pack_blocks(job, attempt);
  results_.push_back(packed.encoded.digests.item_digests(layout));
  edge.packs = std::move(packed.packs);
  hops_.push_back(
      {EdgeWriter(attempt, job.kind(), Step{}).write_root(edge, kNoBase).root, edge.target, edge.base});
  std::uint64_t payload_size = 0;
  for (const Pack& pack : edge.packs) payload_size += pack.size - object_header(ObjectKind::pack).size();
  return payload_size;
}

void StoredRun::clear() {
  store_.recycle();
  hops_.clear();
  results_.clear();
}

void StoredRun::apply(Snapshot& weights, std::size_t first, std::size_t count, Checks checks) {
  const Layout& layout = weights.layout();
  const ItemSet items = all_items(layout);
  const std::span path = std::span(hops_).subspan(first, count);
  const bool from_anchor = !path.front().base;
  const Verification verification =
      checks == Checks::checksums ? Verification::checksum : Verification::digest;
  StagedUpdate update(tensors_of(weights), workers_.runtime());
  BlockPass pass = update.pass(verification);
  pass.scheme = scheme_;
  // An update has only tensors. Headers and other files are written at once, and so is all of an anchor.
  pass.process = [&, record = pass.process](const Block& visited) {
    const MutableByteView block = weights.block(visited.number);
    if (!from_anchor && visited.place.item < layout.tensors().size()) return record(visited);
    if (visited.from_current) return visited.from_current->change.apply_to(block);
    if (visited.bytes.data() != block.data()) std::ranges::copy(visited.bytes, block.begin());
  };
  // As Follower::load() does.
  if (from_anchor) pass.destination = [&](const Block& visited) { return weights.block(visited.number); };
  Replay replay(Repository(store_),
                {.path = {path.begin(), path.end()},
                 .layout = &layout,
                 .spans = identity_spans(layout, items),
                 .block_count = layout.block_count(),
                 .start = from_anchor ? nullptr : &weights,
                 .needs_only_changes = pass.needs_only_changes()},
                workers_.runtime());
  const DigestTable found = run_pass({layout, items}, replay, workers_, pass);
  if (const auto wrong = first_wrong_item(
          {.layout = weights.shared_layout(), .items = results_[first + count - 1]}, found, verification))
    fail(ErrorClass::mismatch, "{} does not match its digest", layout.describe(*wrong));
  if (!from_anchor)
    update.commit(checks == Checks::again_at_commit ? CommitCheck::checksums : CommitCheck::none);
}

std::unique_ptr<Method> make_pulsepack(const EncodingOptions& options, DigestScheme scheme,
                                       Workers& workers) {
  return std::make_unique<Pulsepack>(options, scheme, workers);
}

}  // namespace pulsepack::bench
