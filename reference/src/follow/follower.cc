#include "pulsepack/follower.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "chain/candidate_base.h"
#include "chain/rebuild.h"
#include "pipeline/step_info.h"
#include "pulsepack/advice.h"
#include "pulsepack/step_reader.h"
#include "restore/store_reader.h"
#include "tensors/names.h"
#include "tensors/staged_update.h"
#include "tensors/tensor_patch.h"

namespace pulsepack {
namespace {

struct KnownStep {
  Serial serial = 0;
  StepContents contents;
};

// The address of each tensor, by name.
using Places = std::map<std::string, const void*>;

Places places_of(const TensorCheckpoint& tensors) {
  Places places;
  for (const TensorView& view : tensors.items()) {
    if (view.size != 0) places.emplace(view.name, view.data != nullptr ? view.data : view.access.get());
  }
  return places;
}

struct Position {
  std::optional<KnownStep> current;
  Places places;            // of the tensors that hold that step
  std::uint64_t moves = 0;  // counts changes of position, so that an update can tell that it is stale

  void move_to(std::optional<KnownStep> step, Places where = {}) {
    current = std::move(step);
    places = std::move(where);
    ++moves;
  }
};

class InPlaceUpdate final : public FollowerUpdate {
 public:
  InPlaceUpdate(std::shared_ptr<Position> position, KnownStep target, std::unique_ptr<StagedUpdate> staged)
      : position_(std::move(position)),
        moves_(position_->moves),
        target_(std::move(target)),
        info_(info_of(target_.contents)),
        staged_(std::move(staged)) {}

  const StepInfo& step() const override { return info_; }
  std::size_t tensor_count() const override { return target_.contents.layout->tensors().size(); }

  TensorPatch describe(std::size_t tensor) const override {
    return empty_patch(*target_.contents.layout, tensor);
  }
  std::optional<TensorPatch> patch(std::size_t tensor) override { return staged_for(tensor).patch(tensor); }
  std::optional<TensorPatch> whole(std::size_t tensor) override { return staged_for(tensor).whole(tensor); }

  void commit(CommitCheck check) override {
    if (!staged_) return;
    if (position_->moves != moves_)
      fail(ErrorClass::conflict, "the follower has moved since this update was prepared; prepare again");
    try {
      staged_->commit(check);
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::usage) position_->current.reset();
      throw;
    }
    position_->move_to(target_, places_of(staged_->tensors()));
    staged_.reset();
  }

 private:
  StagedUpdate& staged_for(std::size_t tensor) const {
    if (tensor >= tensor_count()) fail(ErrorClass::usage, "the update has no tensor number {}", tensor);
    if (!staged_) fail(ErrorClass::usage, "the update is committed; take its patches before that");
    return *staged_;
  }

  std::shared_ptr<Position> position_;
  std::uint64_t moves_;
  KnownStep target_;
  StepInfo info_;
  std::unique_ptr<StagedUpdate> staged_;
};

// Views the tensors of `now` under another step's layout. Empty unless names, dtypes and shapes all match.
std::optional<TensorCheckpoint> with_layout(const std::shared_ptr<const Layout>& layout,
                                            const TensorCheckpoint& now) {
  if (layout == now.shared_layout()) return now;
  std::map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < layout->tensors().size(); ++i) places.emplace(memory_name(*layout, i), i);
  const ItemSet in_memory = now.tensor_items();
  TensorViews views(layout->tensors().size());
  for (std::size_t i = 0; i < in_memory.size(); ++i) {
    if (!in_memory[i]) continue;
    const TensorView& view = now.items()[i];
    const auto place = places.find(memory_name(now.layout(), i));
    if (place == places.end()) return std::nullopt;
    const TensorEntry& entry = layout->tensors()[place->second];
    if (entry.dtype != view.dtype || entry.shape != view.shape || entry.size != view.size)
      return std::nullopt;
    views[place->second] = view;
  }
  return TensorCheckpoint(layout, std::move(views));
}

// The digest of each tensor that is in memory, by its name there.
using NamedDigests = std::map<std::string, ItemDigest>;

NamedDigests by_name(const TensorCheckpoint& tensors, std::span<const ItemDigest> digests) {
  NamedDigests named;
  const ItemSet in_memory = tensors.tensor_items();
  for (std::size_t i = 0; i < in_memory.size(); ++i) {
    if (in_memory[i]) named.emplace(tensors.items()[i].name, digests[i]);
  }
  return named;
}

NamedDigests hash_by_name(TensorCheckpoint& tensors, const KnownStep& like, Workers& workers) {
  const Layout& layout = tensors.layout();
  return by_name(tensors, run_pass({layout, tensors.tensor_items()}, tensors, workers,
                                   {.activity = "hashing", .scheme = like.contents.scheme()})
                              .item_digests(layout));
}

std::optional<std::string> first_difference(const NamedDigests& found, const NamedDigests& expected) {
  const auto at = std::ranges::mismatch(found, expected).in1;
  return at == found.end() ? std::nullopt : std::optional(at->first);
}

// Tensors that the follower does not hold, such as an optimizer's, may have been pruned.
void require_kept_tensors(const ChainView& view, const KnownStep& step, const ItemSet& wanted) {
  const Layout& layout = *step.contents.layout;
  const ItemSet kept = kept_items(layout, view.find_serial(step.serial).value());
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
    if (wanted[i] && !kept[i]) {
      fail(ErrorClass::pruned, "{} was pruned from step {}", layout.describe(i),
           number_of(step.contents.manifest.step));
    }
  }
}

// Finds the stored step that has the digests `found`.
std::optional<KnownStep> identify(const ChainView& view, const KnownStep& target, const TensorCheckpoint& now,
                                  const NamedDigests& found, const Runtime& runtime) {
  if (by_name(now, target.contents.items) == found) return target;
  std::optional<KnownStep> match;
  const auto has_them = [&](const StepRecord& record, const StepContents& contents) {
    const std::optional<TensorCheckpoint> then = with_layout(contents.layout, now);
    if (then && by_name(*then, contents.items) == found) match = {record.serial, contents};
    return match.has_value();
  };
  search_likely_bases(view, {.target = target.serial, .known = &target.contents, .stop_at = has_them},
                      runtime);
  return match;
}

}  // namespace

struct Follower::State {
  KnownStep select(const ChainView& view, const StepSelector& selector) const {
    const StepRecord record = view.select(selector);
    KnownStep step{record.serial, fetch_contents(view.repository(), view.identity().run, record,
                                                 position.current ? &position.current->contents : nullptr)};
    if (step.contents.layout->tensors().empty())
      fail(ErrorClass::usage, {Advice::restore_files}, "step {} has no safetensors files",
           number_of(record.step));
    return step;
  }

  [[noreturn]] void refuse_changed(const std::string& name) {
    const Step step = position.current.value().contents.manifest.step;
    position.move_to(std::nullopt);
    fail(ErrorClass::wrong_base, "tensor {} is no longer as step {} has it; prepare again to rebuild it",
         quote(name), number_of(step));
  }

  // Works out which step these tensors hold, by hashing them. For tensors at addresses not seen before.
  void locate(const ChainView& view, const KnownStep& target, TensorCheckpoint& now, Workers& workers) {
    const NamedDigests found = hash_by_name(now, position.current ? *position.current : target, workers);
    std::optional<std::string> changed;
    if (const auto then =
            position.current ? with_layout(position.current->contents.layout, now) : std::nullopt) {
      changed = first_difference(found, by_name(*then, position.current->contents.items));
      if (!changed) return position.move_to(position.current, places_of(now));
    }
    std::optional<KnownStep> step = identify(view, target, now, found, reader->runtime);
    if (!step && changed) refuse_changed(*changed);
    position.move_to(std::move(step), places_of(now));
  }

  void report_stale(const Layout& layout, const TensorViews& tensors, std::string_view step_name) {
    std::vector<std::string> names;
    for (const TensorView* view : match_names(layout, tensors).unplaced) names.push_back(quote(view->name));
    if (!names.empty() && names != stale) {
      const auto shown = std::span(names).first(std::min<std::size_t>(names.size(), 4));
      notify(reader->runtime, NoticeKind::left_out,
             fmt::format("{} lacks {} of the given tensors, which stay stale: {}{}", step_name, names.size(),
                         fmt::join(shown, ", "), shown.size() < names.size() ? ", ..." : ""));
    }
    stale = std::move(names);
  }

  std::unique_ptr<StagedUpdate> stage(const ChainView& view, const KnownStep& target,
                                      const TensorCheckpoint& now, Workers& workers) {
    auto staged = std::make_unique<StagedUpdate>(now, reader->runtime);
    RebuildRequest request{target.serial, &target.contents, now.tensor_items(),
                           staged->pass(options.verification)};
    std::optional<TensorCheckpoint> start;
    NamedDigests expected;
    if (position.current) start = with_layout(position.current->contents.layout, now);
    if (start) {
      expected = by_name(*start, position.current->contents.items);
      const std::optional<StepRecord> kept =
          view.find_again(position.current->serial, position.current->contents.ref.sha256);
      if (kept) request.current = CurrentStep{kept->serial, &*start};
    }
    // Tensors that hold no step of a fork may hold its origin.
    TensorCheckpoint held = now;
    LocalBlocks held_blocks;
    if (!request.current && view.chain().origin) {
      held_blocks = scan_blocks(held.layout(), identity_spans(held.layout(), request.items), held, workers);
      request.find_local_blocks = [&](bool) { return std::vector<const LocalBlocks*>{&held_blocks}; };
      const std::optional<Waypoint> origin =
          origin_waypoint(view, target.serial, request.find_local_blocks(false));
      if (origin) request.waypoint = origin->serial;
    }
    // Hash the local tensors before a fallback: they may be what is wrong, and an anchor costs more.
    bool is_fallback = false;
    request.before_try = [&] {
      if (std::exchange(is_fallback, true) && start) {
        if (const auto changed = first_difference(hash_by_name(*start, *position.current, workers), expected))
          refuse_changed(*changed);
      }
    };
    rebuild_step(view, request, workers);
    for (std::size_t i = 0; start && i < request.items.size(); ++i) {
      const std::string& name = now.items()[i].name;
      if (request.items[i] && staged->changes().old_checksum(i) != expected.at(name).checksum)
        refuse_changed(name);
    }
    return staged;
  }

  std::shared_ptr<StoreReader> reader;
  FollowerOptions options;
  Position position;
  AllowedGaps gaps{options.partial};
  std::vector<std::string> stale;  // as last reported
};

Follower::Follower(std::shared_ptr<Store> store, FollowerOptions options, Runtime runtime)
    : state_(new State{
          std::make_shared<StoreReader>(
              std::move(store), std::move(runtime),
              ChainReader::Options{.trust = options.trust, .announces_pinned_key = true}, OnOlderChain::wait),
          options}) {}

TensorViews Follower::load(const StepSelector& selector) {
  State& state = *state_;
  Workers workers(state.reader->runtime);
  TensorViews views;
  state.reader->chain.with_chain([&](const ChainView& view) {
    KnownStep target = state.select(view, selector);
    const Layout& layout = *target.contents.layout;
    require_kept_tensors(view, target, all_items(layout));
    views.clear();
    for (std::size_t i = 0; i < layout.tensors().size(); ++i) views.push_back(allocate_tensor(layout, i));
    const TensorCheckpoint out(target.contents.layout, views);
    // A path from an anchor decodes each block straight into its destination.
    const BlockPass pass{.activity = "loading",
                         .hashing = state.options.verification,
                         .destination = [&](const Block& block) { return out.memory_of(block.place); }};
    rebuild_step(view, {target.serial, &target.contents, out.tensor_items(), pass}, workers);
    state.position.move_to(std::move(target), places_of(out));
  });
  return views;
}

std::unique_ptr<FollowerUpdate> Follower::prepare(const TensorViews& tensors, const StepSelector& selector) {
  State& state = *state_;
  Workers workers(state.reader->runtime);
  std::unique_ptr<FollowerUpdate> update;
  state.reader->chain.with_chain(
      [&](const ChainView& view) {
        KnownStep target = state.select(view, selector);
        const std::string step_name = fmt::format("step {}", number_of(target.contents.manifest.step));
        TensorCheckpoint now(target.contents.layout,
                             fit_views(*target.contents.layout, tensors, step_name, state.gaps));
        require_kept_tensors(view, target, now.tensor_items());
        if (state.options.partial) state.report_stale(now.layout(), tensors, step_name);
        Position& position = state.position;
        if (!position.current || position.places != places_of(now)) state.locate(view, target, now, workers);
        if (position.current && position.current->contents.ref == target.contents.ref) return;
        std::unique_ptr<StagedUpdate> staged = state.stage(view, target, now, workers);
        update = std::make_unique<InPlaceUpdate>(std::shared_ptr<Position>(state_, &position),
                                                 std::move(target), std::move(staged));
      },
      OnOlderChain::wait);
  return update;
}

void Follower::leave_out(std::set<std::string> names) { state_->gaps.left_out = std::move(names); }

std::optional<Head> Follower::poll(const StepSelector& selector) { return state_->reader->poll(selector); }

StepReader Follower::open(const StepSelector& selector) { return {state_->reader, selector}; }

std::optional<StepInfo> Follower::held() const {
  const std::optional<KnownStep>& current = state_->position.current;
  return current ? std::optional(info_of(current->contents)) : std::nullopt;
}

void Follower::resume(std::shared_ptr<Store> store, Runtime runtime) {
  state_->reader->resume(std::move(store), std::move(runtime));
}

}  // namespace pulsepack
