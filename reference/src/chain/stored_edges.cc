#include "chain/stored_edges.h"

#include "pipeline/replay.h"

namespace pulsepack {

std::optional<StoredStep> StoredEdges::open(const StepRecord* record) {
  if (record == nullptr) return std::nullopt;
  last_contents_ = fetch_contents(view_.repository(), view_.identity().run, *record,
                                  last_contents_ ? &*last_contents_ : nullptr);
  return StoredStep{*record, *last_contents_};
}

std::vector<Hop> StoredEdges::path_to(const std::optional<StoredStep>& step) {
  if (!step) return {};
  const Serial serial = step->record.serial;
  const Path plain = paths_.plan({serial});
  if (!shortcut_ || shortcut_->first > serial) return plain.hops;
  Path path = paths_.plan({serial, shortcut_->first});
  if (!path.starts_with_anchor())
    path.hops.insert(path.hops.begin(), shortcut_->second.begin(), shortcut_->second.end());
  // The shortcut grows with each new edge, so a path from a later anchor may be cheaper.
  return path.total_size() < plain.total_size() ? path.hops : plain.hops;
}

std::vector<Hop> StoredEdges::encode(EdgeBuilder& builder, const std::optional<StoredStep>& base,
                                     const StoredStep& target, const ItemSet& items) {
  const Layout& layout = *target.contents.layout;
  const std::size_t savepoint = attempt_.savepoint();
  bool is_retry = false;
  return paths_.retry([&] {
    if (std::exchange(is_retry, true)) shortcut_.reset();
    attempt_.roll_back_to(savepoint);
    const BaseBlocks base_blocks{.path = path_to(base)};
    const std::vector<Hop> path = path_to(target);
    Replay blocks(view_.repository(), replay_input(path, layout, items), workers_.runtime());
    LocalStepSource source(blocks, {layout, items}, encoding_, workers_);
    builder.encode(source, base_blocks, workers_);
    return base_blocks.path;
  });
}

void StoredEdges::read_back(const std::vector<Hop>& path, const StoredStep& target, const ItemSet& items) {
  if (attempt_.is_dry_run()) return;
  const Layout& layout = *target.contents.layout;
  Replay stored(view_.repository(), replay_input(path, layout, items), workers_.runtime());
  const DigestTable found = run_pass({layout, items}, stored, workers_,
                                     {.activity = "checking", .scheme = target.contents.scheme()});
  if (const auto wrong = first_wrong_item(target.contents, found, Verification::digest))
    fail_wrong_path(path, target.contents, *wrong);
}

BuiltEdge StoredEdges::build(const StepRecord* base, const StepRecord& target) {
  const std::optional<StoredStep> before = open(base);
  return build_edge(before, open(&target).value(), std::nullopt);
}

BuiltEdge StoredEdges::build_borrowing(const StepRecord& earlier, const EdgeRecord& lender,
                                       const StepRecord& target) {
  const StoredStep before = open(&earlier).value();
  const StoredStep after = open(&target).value();
  const Layout& layout = *after.contents.layout;
  const ItemSet kept = after.kept();
  const Loan lent = fetch_edge_root(view_.repository(), lender).loan.value_or(Loan{});
  Loan offered = lent.of({});
  for (const Span& span : match_blocks(*before.contents.layout, before.kept(), layout)) {
    for (std::uint64_t i = 0; i < span.count; ++i) {
      const BorrowedBlock* borrowed = lent.find(span.base_first + i);
      if (borrowed != nullptr && kept[layout.place_of(span.first + i).item])
        offered.blocks.emplace_back(*borrowed).block = static_cast<std::uint32_t>(span.first + i);
    }
  }
  const std::size_t savepoint = attempt_.savepoint();
  BuiltEdge built = build_edge(std::nullopt, after, std::move(offered));
  if (!built.record.borrows() || is_worth_borrowing(built.record)) return built;
  shortcut_.reset();
  attempt_.roll_back_to(savepoint);
  return build_edge(std::nullopt, after, std::nullopt);
}

BuiltEdge StoredEdges::build_edge(const std::optional<StoredStep>& before, const StoredStep& after,
                                  std::optional<Loan> offered) {
  const StepRecord& target = after.record;
  EdgeBuilder builder(attempt_, after.contents.manifest, *after.contents.layout, after.kept(),
                      before ? &*before : nullptr);
  if (offered) builder.borrow(std::move(*offered));
  std::vector<Hop> path = encode(builder, before, after, after.kept());
  BuiltEdge built = builder.finish(after.contents);
  path.push_back(built.hop());
  read_back(path, after, after.kept());
  // The view's later edges may build on files that this one leaves out.
  if (!attempt_.is_dry_run() &&
      view_.find_serial(target.serial).value().dropped_files == target.dropped_files)
    shortcut_.emplace(target.serial, std::move(path));
  return built;
}

}  // namespace pulsepack
