#include "maintain/edge_builder.h"

#include "base/fail.h"

namespace pulsepack {
namespace {

[[noreturn]] void fail_not_rebuilt(const StepContents& contents, std::size_t item) {
  fail(ErrorClass::mismatch, "{} does not match the manifest of step {}; run `pulsepack verify --deep`",
       contents.layout->describe(item), number_of(contents.manifest.step));
}

}  // namespace

void check_rebuilt(const StepContents& contents, const ItemSet& items, std::span<const ItemDigest> found) {
  if (const auto wrong = first_wrong_item(contents, items, found, Verification::digest))
    fail_not_rebuilt(contents, *wrong);
}

Spans filter_spans(const Spans& spans, const std::function<bool(std::uint64_t, std::uint64_t)>& keep) {
  Spans kept;
  for (const Span& span : spans) {
    for (std::uint64_t i = 0; i < span.count; ++i) {
      if (keep(span.first + i, span.base_first + i))
        append_span(kept, {span.first + i, 1, span.base_first + i});
    }
  }
  return kept;
}

StepContents EdgeBuilder::contents_of(const StepRecord& record) {
  last_contents_ = fetch_contents(view_.store(), view_.identity().run, record,
                                  last_contents_ ? &*last_contents_ : nullptr);
  return *last_contents_;
}

std::vector<Hop> EdgeBuilder::path_to(Serial serial) const {
  if (shortcut_ && shortcut_->first <= serial) {
    Path path = plan_path(view_, {serial, shortcut_->first}).value();
    if (!path.starts_with_anchor())
      path.hops.insert(path.hops.begin(), shortcut_->second.hops.begin(), shortcut_->second.hops.end());
    return path.hops;
  }
  return plan_path(view_, {serial}).value().hops;
}

ReplayInput EdgeBuilder::replay_of(Serial serial, const Layout& layout, const ItemSet& items) const {
  return {path_to(serial), &layout, identity_spans(layout, items), layout.block_count()};
}

BuiltEdge EdgeBuilder::build(const StepRecord* base, const StepRecord& target) {
  Store& store = view_.store();
  const Runtime& runtime = workers_.runtime();
  const std::optional<StepContents> before =
      base != nullptr ? std::optional(contents_of(*base)) : std::nullopt;
  const StepContents after = contents_of(target);
  const Layout& layout = *after.layout;
  const ItemSet items = kept_items(layout, target);

  Edge edge{.target = target.manifest.sha256, .block_count = layout.block_count()};
  Path path;
  if (before) {
    edge.base = base->manifest.sha256;
    edge.base_block_count = before->layout->block_count();
    edge.spans = filter_spans(
        match_blocks(*before->layout, kept_items(*before->layout, *base), layout),
        [&](std::uint64_t block, std::uint64_t) -> bool { return items[layout.place_of(block).item]; });
    path.hops = path_to(base->serial);
  }
  EdgeWriter writer(attempt_, before ? ObjectKind::delta : ObjectKind::anchor, target.step);
  {
    Replay old_blocks(store, {path.hops, &layout, edge.spans, edge.base_block_count}, runtime);
    Replay new_blocks(store, replay_of(target.serial, layout, items), runtime);
    const EncodeResult encoded =
        encode_blocks({layout, items, new_blocks, edge.spans, &old_blocks}, encoding_, workers_,
                      [&](const CodedBlock& coded, ByteView payload) { writer.add(coded, payload); });
    check_rebuilt(after, items, encoded.items);
    if (const auto wrong = before ? first_wrong_base_item(*before, encoded, nullptr, workers_) : std::nullopt)
      fail_not_rebuilt(*before, *wrong);
  }
  edge.packs = writer.finish_packs();
  EdgeRecord record = writer.write_root(edge, before ? base->serial : kNoBase);

  if (&attempt_.store() == &store) {
    // What this edge replaces may be deleted, so the stored bytes have to prove themselves first.
    path.hops.push_back({record.root, edge.target, edge.base, record.total_size});
    Replay stored(store, {path.hops, &layout, identity_spans(layout, items), layout.block_count()}, runtime);
    check_rebuilt(after, items, visit_blocks(layout, items, stored, workers_, {"checking"}));
    // The view's later edges may build on files that this one leaves out.
    if (view_.find_serial(target.serial).value().dropped_files == target.dropped_files)
      shortcut_.emplace(target.serial, std::move(path));
  }
  return {std::move(record), std::move(edge)};
}

}  // namespace pulsepack
