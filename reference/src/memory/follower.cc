#include "pulsepack/follower.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "chain/rebuild.h"
#include "chain/succession.h"
#include "memory/names.h"
#include "memory/staged_update.h"
#include "memory/step_info.h"
#include "replicate/offered_base.h"

namespace pulsepack {
namespace {

struct KnownStep {
  Serial serial = 0;
  StepContents contents;
};

// Where each tensor lies, by name.
using Places = std::map<std::string, const void*>;

Places places_of(const TensorCheckpoint& tensors) {
  Places places;
  for (const TensorView& view : tensors.items()) {
    if (view.size != 0) places.emplace(view.name, view.data != nullptr ? view.data : view.access.get());
  }
  return places;
}

struct Position {
  std::optional<KnownStep> held;
  Places places;            // of the tensors that hold it
  std::uint64_t moves = 0;  // tells an update that it is stale

  void move_to(std::optional<KnownStep> step, Places where = {}) {
    held = std::move(step);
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

  std::optional<TensorPatch> patch(std::size_t tensor) override {
    if (tensor >= tensor_count()) fail(ErrorClass::usage, "the update has no tensor number {}", tensor);
    if (!staged_) fail(ErrorClass::usage, "the update is committed; take its patches before that");
    return staged_->patch(tensor);
  }

  void commit(CommitCheck check) override {
    if (!staged_) return;
    if (position_->moves != moves_)
      fail(ErrorClass::conflict, "the follower has moved since this update was prepared; prepare again");
    try {
      staged_->commit(check);
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::usage) position_->held.reset();
      throw;
    }
    position_->move_to(target_, places_of(staged_->tensors()));
    staged_.reset();
  }

 private:
  std::shared_ptr<Position> position_;
  std::uint64_t moves_;
  KnownStep target_;
  StepInfo info_;
  std::unique_ptr<StagedUpdate> staged_;
};

// The tensors of `now`, where `layout` has them under the same name, dtype and shape. Empty unless all fit.
std::optional<TensorCheckpoint> seen_as(const std::shared_ptr<const Layout>& layout,
                                        const TensorCheckpoint& now) {
  if (layout == now.shared_layout()) return now;
  std::map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < layout->tensors().size(); ++i) places.emplace(memory_name(*layout, i), i);
  const ItemSet here = now.tensor_items();
  TensorViews views(layout->tensors().size());
  for (std::size_t i = 0; i < here.size(); ++i) {
    if (!here[i]) continue;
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

// By the name in memory, the digest of each tensor that is here.
using NamedDigests = std::map<std::string, ItemDigest>;

NamedDigests by_name(const TensorCheckpoint& tensors, std::span<const ItemDigest> digests) {
  NamedDigests named;
  const ItemSet here = tensors.tensor_items();
  for (std::size_t i = 0; i < here.size(); ++i) {
    if (here[i]) named.emplace(tensors.items()[i].name, digests[i]);
  }
  return named;
}

NamedDigests hash_by_name(TensorCheckpoint& tensors, Workers& workers) {
  return by_name(tensors,
                 visit_blocks(tensors.layout(), tensors.tensor_items(), tensors, workers, {"hashing"}));
}

std::optional<std::string> first_difference(const NamedDigests& found, const NamedDigests& expected) {
  const auto at = std::ranges::mismatch(found, expected).in1;
  return at == found.end() ? std::nullopt : std::optional(at->first);
}

// Looks at the steps up to the target, and at the oldest, which is often the model that the run began with.
std::optional<KnownStep> identify(const ChainView& view, const KnownStep& target, const TensorCheckpoint& now,
                                  const NamedDigests& found, const Runtime& runtime) {
  if (by_name(now, target.contents.items) == found) return target;
  for (const StepRecord& record : likely_bases(view, target.serial)) {
    throw_if_cancelled(runtime);
    const std::optional<StepContents> contents = contents_if_intact(view, record, target.contents);
    const std::optional<TensorCheckpoint> then = contents ? seen_as(contents->layout, now) : std::nullopt;
    if (then && by_name(*then, contents->items) == found) return KnownStep{record.serial, *contents};
  }
  return std::nullopt;
}

}  // namespace

struct Follower::State {
  // False for a chain that is older than one seen before, which may be a cache's.
  bool accept(const ChainView& view) {
    if (memory && compare_chains(*memory, view) == Succession::older) return false;
    if (const std::optional<PublicKey> key = view.identity().current_key(); key && !memory && !options.trust)
      notify(runtime, fmt::format("no key was given to trust, so the store's key {} is pinned", key->hex()));
    memory = remember(view);
    return true;
  }

  KnownStep select(const ChainView& view, const StepSelector& selector) const {
    const StepRecord record = view.select(selector);
    KnownStep step{record.serial, fetch_contents(*store, view.identity().run, record,
                                                 position.held ? &position.held->contents : nullptr)};
    const Layout& layout = *step.contents.layout;
    const ItemSet kept = kept_items(layout, record);
    if (layout.tensors().empty())
      fail(ErrorClass::usage, "step {} has no safetensors files; use `restore` or `pull`",
           number_of(record.step));
    for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
      if (!kept[i])
        fail(ErrorClass::pruned, "{} was pruned from step {}", layout.describe(i), number_of(record.step));
    }
    return step;
  }

  [[noreturn]] void refuse_changed(const std::string& name) {
    const Step step = position.held.value().contents.manifest.step;
    position.move_to(std::nullopt);
    fail(ErrorClass::wrong_base, "tensor {} is no longer as step {} has it; prepare again to rebuild it",
         quote(name), number_of(step));
  }

  // For tensors that this follower has not seen, which may be a copy of the held step or another step.
  void locate(const ChainView& view, const KnownStep& target, TensorCheckpoint& now, Workers& workers) {
    const NamedDigests found = hash_by_name(now, workers);
    std::optional<std::string> changed;
    if (const auto then = position.held ? seen_as(position.held->contents.layout, now) : std::nullopt) {
      changed = first_difference(found, by_name(*then, position.held->contents.items));
      if (!changed) return position.move_to(position.held, places_of(now));
    }
    std::optional<KnownStep> step = identify(view, target, now, found, runtime);
    if (!step && changed) refuse_changed(*changed);
    position.move_to(std::move(step), places_of(now));
  }

  std::unique_ptr<StagedUpdate> stage(const ChainView& view, const KnownStep& target,
                                      const TensorCheckpoint& now, Workers& workers);

  std::shared_ptr<Store> store;
  FollowerOptions options;
  Runtime runtime;
  std::optional<ChainMemory> memory;
  Position position;
};

std::unique_ptr<StagedUpdate> Follower::State::stage(const ChainView& view, const KnownStep& target,
                                                     const TensorCheckpoint& now, Workers& workers) {
  auto staged = std::make_unique<StagedUpdate>(now, runtime);
  RebuildRequest request{target.serial, &target.contents, now.tensor_items(),
                         staged->pass(options.verification)};
  std::optional<TensorCheckpoint> start;
  NamedDigests expected;
  if (position.held) start = seen_as(position.held->contents.layout, now);
  if (start) {
    expected = by_name(*start, position.held->contents.items);
    const std::optional<StepRecord> kept = view.find_serial(position.held->serial);
    if (kept && kept->manifest == position.held->contents.ref) request.held = HeldStep{kept->serial, &*start};
  }
  // A detour may be the tensors' fault, and that is cheaper to learn than to download an anchor.
  bool is_detour = false;
  request.before_try = [&] {
    if (std::exchange(is_detour, true) && start) {
      if (const auto changed = first_difference(hash_by_name(*start, workers), expected))
        refuse_changed(*changed);
    }
  };
  rebuild_step(view, request, workers);
  for (std::size_t i = 0; start && i < request.items.size(); ++i) {
    const std::string& name = now.items()[i].name;
    if (request.items[i] && staged->old_checksum(i) != expected.at(name).checksum) refuse_changed(name);
  }
  return staged;
}

Follower::Follower(std::shared_ptr<Store> store, FollowerOptions options, Runtime runtime)
    : state_(std::make_shared<State>(State{std::move(store), options, std::move(runtime)})) {}

TensorViews Follower::load(const StepSelector& selector) {
  State& state = *state_;
  Workers workers(state.runtime);
  TensorViews views;
  read_chain(*state.store, state.options.trust, [&](const ChainView& view) {
    if (!state.accept(view)) check_not_older(state.memory.value(), view);
    KnownStep target = state.select(view, selector);
    const Layout& layout = *target.contents.layout;
    views.clear();
    for (const TensorEntry& entry : layout.tensors()) {
      TensorView& tensor = views.emplace_back(allocate_view(entry.size));
      tensor.name = memory_name(layout, views.size() - 1);
      tensor.dtype = entry.dtype;
      tensor.shape = entry.shape;
    }
    const TensorCheckpoint out(target.contents.layout, views);
    const auto write = [&](const VisitedBlock& visited) {
      std::ranges::copy(visited.bytes, out.memory_of(visited.place).begin());
    };
    rebuild_step(
        view,
        {target.serial, &target.contents, out.tensor_items(), {"loading", state.options.verification, write}},
        workers);
    state.position.move_to(std::move(target), places_of(out));
  });
  return views;
}

std::unique_ptr<FollowerUpdate> Follower::prepare(const TensorViews& tensors, const StepSelector& selector) {
  State& state = *state_;
  Workers workers(state.runtime);
  std::unique_ptr<FollowerUpdate> update;
  read_chain(*state.store, state.options.trust, [&](const ChainView& view) {
    if (!state.accept(view)) return;
    KnownStep target = state.select(view, selector);
    const std::string whose = fmt::format("step {}", number_of(target.contents.manifest.step));
    TensorCheckpoint now(target.contents.layout,
                         fit_views(*target.contents.layout, tensors, state.options.partial, whose));
    Position& position = state.position;
    if (!position.held || position.places != places_of(now)) state.locate(view, target, now, workers);
    if (position.held && position.held->contents.ref == target.contents.ref) return;
    std::unique_ptr<StagedUpdate> staged = state.stage(view, target, now, workers);
    update = std::make_unique<InPlaceUpdate>(std::shared_ptr<Position>(state_, &position), std::move(target),
                                             std::move(staged));
  });
  return update;
}

std::optional<StepInfo> Follower::held() const {
  const std::optional<KnownStep>& held = state_->position.held;
  return held ? std::optional(info_of(held->contents)) : std::nullopt;
}

void Follower::resume(std::shared_ptr<Store> store, Runtime runtime) {
  state_->store = std::move(store);
  state_->runtime = std::move(runtime);
}

}  // namespace pulsepack
