#include "stored_run.h"

#include "base/fail.h"
#include "memory/staged_update.h"
#include "transfer/edge_writer.h"
#include "transfer/encode_blocks.h"
#include "transfer/replay.h"
#include "transfer/step_contents.h"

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
  Pulsepack(const EncodingOptions& options, Workers& workers) : options_(options), workers_(workers) {}

  void forget() override { run_.emplace(options_, workers_); }
  std::uint64_t encode(Snapshot* base, Snapshot& target) override { return run_.value().add(base, target); }
  bool offers(Checks /*checks*/) const override { return true; }
  void apply(Snapshot& weights, Checks checks) override { run_.value().apply(weights, 0, 1, checks); }

 private:
  EncodingOptions options_;
  Workers& workers_;
  std::optional<StoredRun> run_;
};

}  // namespace

std::uint64_t StoredRun::add(Snapshot* base, Snapshot& target) {
  const Layout& layout = target.layout();
  const ItemSet items = all_items(layout);
  Edge edge{.block_count = layout.block_count()};
  if (base != nullptr) {
    edge.base = Digest{};
    edge.base_block_count = layout.block_count();
    edge.spans = identity_spans(layout, items);
  }
  Attempt attempt(store_, 0, workers_.runtime());
  attempt.set_may_be_referenced(true);
  EdgeWriter writer(attempt, base != nullptr ? ObjectKind::delta : ObjectKind::anchor, Step{});
  std::uint64_t size = 0;
  const auto store = [&](const CodedBlock& coded, ByteView payload) {
    size += payload.size();
    writer.add(coded, payload);
  };
  results_.push_back(
      encode_blocks({layout, items, target, edge.spans, base}, options_, workers_, store).items);
  edge.packs = writer.finish_packs();
  hops_.push_back({writer.write_root(edge, kNoBase).root, edge.target, edge.base});
  return size;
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
  // An update has only tensors. Headers and other files are written at once, and so is all of an anchor.
  pass.in_parallel = [&, record = pass.in_parallel](const VisitedBlock& visited) {
    const MutableByteView block = weights.block(visited.block);
    if (!from_anchor && visited.place.item < layout.tensors().size()) return record(visited);
    if (visited.from_held) return visited.from_held->change.apply_to(block);
    std::memmove(block.data(), visited.bytes.data(), block.size());
  };
  Replay replay(store_,
                {.path = {path.begin(), path.end()},
                 .layout = &layout,
                 .spans = identity_spans(layout, items),
                 .block_count = layout.block_count(),
                 .start = from_anchor ? nullptr : &weights,
                 .changes_will_do = pass.changes_will_do()},
                workers_.runtime());
  const std::vector<ItemDigest> found = visit_blocks(layout, items, replay, workers_, pass);
  if (const auto wrong = first_wrong_item({.items = results_[first + count - 1]}, items, found, verification))
    fail(ErrorClass::mismatch, "{} does not match its digest", layout.describe(*wrong));
  if (!from_anchor)
    update.commit(checks == Checks::again_at_commit ? CommitCheck::checksums : CommitCheck::none);
}

std::unique_ptr<Method> make_pulsepack(const EncodingOptions& options, Workers& workers) {
  return std::make_unique<Pulsepack>(options, workers);
}

}  // namespace pulsepack::bench
