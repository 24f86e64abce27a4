#include "pulsepack/mirror.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "chain/chain_view.h"
#include "checkpoint/local_checkpoint.h"
#include "checkpoint/state_folder.h"
#include "memory/mirror_patches.h"
#include "memory/step_info.h"

namespace pulsepack {
namespace {

// A step that this rank has fetched for all. Its lock tells the others to use the shelf's newest file.
struct Lead {
  File lock;  // first, so that it is released after the puller's
  Puller puller;
  std::optional<PreparedUpdate> update;
};

// Whether each tensor of `layout` has its place in the directory already, so that a patch can overlay it.
bool has_same_places(const fs::path& directory, const Layout& layout) {
  std::vector<FileEntry> files = layout.files();
  std::erase_if(files, [](const FileEntry& file) { return file.kind != FileKind::safetensors; });
  try {
    const LocalCheckpoint now(directory, files);
    return std::ranges::equal(now.layout().tensors(), layout.tensors(), [&](const auto& a, const auto& b) {
      return std::tie(a.name, a.dtype, a.shape, a.offset, files[a.file].path) ==
             std::tie(b.name, b.dtype, b.shape, b.offset, layout.files()[b.file].path);
    });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

struct Mirror::State {
  fs::path ranks_folder() const { return state_folder_of(directory) / "ranks"; }

  StepContents fetch(const StepSelector& selector) {
    StepContents contents;
    read_chain(*store, options.trust, [&](const ChainView& view) {
      contents = fetch_contents(*store, view.identity().run, view.select(selector), held ? &*held : nullptr);
    });
    return contents;
  }

  bool is_at(const StepContents& step) const { return held && held->ref == step.ref && tried.empty(); }

  File take_turn() const {
    make_directories(ranks_folder());
    File turn = File::open_for_update(ranks_folder() / "turn.lock");
    while (!turn.try_lock(File::Lock::exclusive)) sleep_for(runtime, std::chrono::milliseconds(5));
    return turn;
  }

  // Leaves the directory at `target`, or one prepared step before it. Replaces `target` if that is the head
  // and there turns out to be another.
  std::shared_ptr<Lead> approach(StepContents& target, const StepSelector& selector, PatchShelf& shelf) {
    const auto settle_for = [&](const Digest& manifest) {
      if (manifest == target.ref.sha256) return;
      target = held && held->ref.sha256 == manifest ? *held : fetch({.manifest = manifest});
    };
    File lock = File::open_for_update(ranks_folder() / "lead.lock");
    if (!lock.try_lock(File::Lock::exclusive)) {
      const std::optional<PatchShelf::Entry> pending = shelf.newest();
      if (!pending || ((selector.step || selector.manifest) && pending->to != target.ref.sha256)) {
        fail(ErrorClass::busy,
             "another rank has prepared another step in {}; ask again once it has committed",
             quote(directory.native()));
      }
      settle_for(pending->to);
      return nullptr;
    }
    auto next = std::make_shared<Lead>(Lead{std::move(lock), Puller(store, directory, options, runtime)});
    const std::optional<PulledStep> before = next->puller.held();
    if (before && before->manifest == target.ref.sha256 && !doubts_directory) return nullptr;
    next->update = next->puller.prepare(selector);
    doubts_directory = false;
    if (!next->update) {
      const std::optional<PulledStep> now = next->puller.held();
      if (!now) fail(ErrorClass::unavailable, "the store gave an older chain than before; try again");
      settle_for(now->manifest);
      return nullptr;
    }
    const Pulled pulled = next->update->summary();
    settle_for(pulled.now.manifest);
    if (pulled.before && pulled.before->manifest != pulled.now.manifest &&
        has_same_places(directory, *target.layout)) {
      shelf.add(*next->update);
      // The others could not read around damage, which only a path from an anchor can have met.
      if (!pulled.from_anchor) return next;
    }
    next->update->commit();
    return nullptr;
  }

  std::shared_ptr<Store> store;
  fs::path directory;
  PullerOptions options;
  Runtime runtime;

  std::optional<StepContents> held;
  // The steps whose patches were handed out and not committed. The engine may have taken any of them.
  std::vector<StepContents> tried;
  std::uint64_t updates = 0;
  std::weak_ptr<std::shared_ptr<Lead>> lead;
  bool doubts_directory = false;
  bool doubts_shelf = false;
};

class Mirror::RankUpdate final : public FollowerUpdate {
 public:
  RankUpdate(std::shared_ptr<State> mirror, MirrorPatches patches, std::shared_ptr<Lead> lead)
      : mirror_(std::move(mirror)),
        number_(mirror_->updates),
        patches_(std::move(patches)),
        info_(info_of(patches_.target)),
        lead_(std::make_shared<std::shared_ptr<Lead>>(std::move(lead))) {
    mirror_->lead = lead_;
  }

  const StepInfo& step() const override { return info_; }
  std::size_t tensor_count() const override { return patches_.target.layout->tensors().size(); }

  std::optional<TensorPatch> patch(std::size_t tensor) override {
    if (tensor >= tensor_count()) fail(ErrorClass::usage, "the update has no tensor number {}", tensor);
    if (is_committed_) fail(ErrorClass::usage, "the update is committed; take its patches before that");
    check_is_latest();
    std::vector<StepContents>& tried = mirror_->tried;
    if (tried.empty() || tried.back().ref != patches_.target.ref) tried.push_back(patches_.target);
    try {
      return patches_.patch(tensor);
    } catch (const Error& error) {
      mirror_->doubts_directory = true;
      if (error.error_class() != ErrorClass::conflict) mirror_->doubts_shelf = true;
      throw;
    }
  }

  void commit(CommitCheck /*check*/) override {
    if (is_committed_) return;
    check_is_latest();
    is_committed_ = true;
    mirror_->held = patches_.target;
    mirror_->tried.clear();
    if (*lead_) std::exchange(*lead_, nullptr)->update.value().commit();
  }

 private:
  void check_is_latest() const {
    if (mirror_->updates != number_) fail(ErrorClass::conflict, "a later prepare() has replaced this update");
  }

  std::shared_ptr<State> mirror_;
  std::uint64_t number_;
  MirrorPatches patches_;
  StepInfo info_;
  std::shared_ptr<std::shared_ptr<Lead>> lead_;
  bool is_committed_ = false;
};

Mirror::Mirror(std::shared_ptr<Store> store, const fs::path& directory, PullerOptions options,
               Runtime runtime) {
  if (directory.empty()) fail(ErrorClass::usage, "the directory's path is empty");
  if (!options.exclude.empty()) fail(ErrorClass::usage, "a mirror cannot leave files out");
  options.wait_on_older = true;
  state_ = std::make_shared<State>(
      State{std::move(store), fs::absolute(directory), std::move(options), std::move(runtime)});
}

std::unique_ptr<FollowerUpdate> Mirror::prepare(const StepSelector& selector) {
  State& state = *state_;
  ++state.updates;
  if (const auto lead = state.lead.lock()) lead->reset();
  // A forged answer here could only withhold a step, since what moves the directory checks the chain again.
  MirrorPatches patches{state.directory, state.fetch(selector)};
  if (state.is_at(patches.target)) return nullptr;

  const File turn = state.take_turn();
  if (std::exchange(state.doubts_shelf, false)) discard(state.ranks_folder() / "patches");
  make_directories(state.ranks_folder() / "patches");
  PatchShelf shelf(state.ranks_folder() / "patches");
  std::shared_ptr<Lead> lead = state.approach(patches.target, selector, shelf);
  if (state.is_at(patches.target)) {
    if (lead) lead->update.value().commit();
    return nullptr;
  }
  const std::size_t tensor_count = patches.target.layout->tensors().size();
  if (const auto newest = shelf.newest(); newest && newest->to == patches.target.ref.sha256)
    patches.latest.emplace(newest->path, tensor_count);
  if (state.held) {
    patches.held = state.tried;
    patches.held.push_back(*state.held);
    const auto is_target = [&](const StepContents& step) { return step.ref == patches.target.ref; };
    if (std::ranges::all_of(state.tried, is_target)) {
      for (const PatchShelf::Entry& entry :
           shelf.path_between(state.held->ref.sha256, patches.target.ref.sha256))
        patches.path.emplace_back(entry.path, tensor_count);
    }
  }
  return std::make_unique<RankUpdate>(state_, std::move(patches), std::move(lead));
}

std::optional<StepInfo> Mirror::held() const {
  return state_->held ? std::optional(info_of(*state_->held)) : std::nullopt;
}

void Mirror::resume(std::shared_ptr<Store> store, Runtime runtime) {
  state_->store = std::move(store);
  state_->runtime = std::move(runtime);
}

}  // namespace pulsepack
