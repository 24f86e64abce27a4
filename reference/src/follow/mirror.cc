#include "pulsepack/mirror.h"

#include <algorithm>
#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/file_lock.h"
#include "base/runtime.h"
#include "base/text.h"
#include "checkpoint/local_checkpoint.h"
#include "checkpoint/state_folder.h"
#include "follow/rank_patches.h"
#include "pipeline/step_contents.h"
#include "pipeline/step_info.h"
#include "pulsepack/step_reader.h"
#include "restore/store_reader.h"
#include "tensors/tensor_patch.h"

namespace pulsepack {
namespace {

// The update that this rank has prepared on behalf of all ranks. While it has the lock, the others use the
// newest file of the patch cache.
struct Lead {
  FileLock lock;  // first, so that it is released after the puller's
  Puller puller;
  std::optional<PreparedUpdate> update;
};

// Whether the directory has each tensor of `layout` at the same offset, so that a patch can be read over it.
bool has_same_offsets(const fs::path& directory, const Layout& layout, const Runtime& runtime) {
  for (std::uint32_t i = 0; i < layout.files().size(); ++i) {
    const auto status = status_of(directory / layout.files()[i].path);
    if (layout.files()[i].kind == FileKind::safetensors && (!status || status->size != layout.file_size(i))) {
      notify(runtime, NoticeKind::fallback,
             "this step has other weight files than the last, so it is handed on as whole tensors");
      return false;
    }
  }
  std::vector<FileEntry> files = layout.files();
  std::erase_if(files, [](const FileEntry& file) { return file.kind != FileKind::safetensors; });
  try {
    const LocalCheckpoint now(directory, files);
    return std::ranges::equal(now.layout().tensors(), layout.tensors(), [&](const auto& a, const auto& b) {
      return std::tie(a.name, a.dtype, a.shape, a.offset, files[a.file].path) ==
             std::tie(b.name, b.dtype, b.shape, b.offset, layout.files()[b.file].path);
    });
  } catch (const Error& error) {
    fall_back(Supplier::local_base, error, runtime, "the ranks get whole tensors for this step");
    return false;
  }
}

}  // namespace

struct Mirror::State {
  fs::path ranks_folder() const { return state_folder_of(directory) / "ranks"; }

  StepContents fetch(const StepSelector& selector) {
    StepContents contents;
    reader->with_step(selector, [&](const ChainView& view, const StepRecord& record) {
      contents =
          fetch_contents(view.repository(), view.identity().run, record, current ? &*current : nullptr);
      // The ranks take only tensors, and those come first among the items.
      require_kept(*contents.layout, record, ItemSet(contents.layout->tensors().size(), true));
    });
    return contents;
  }

  bool is_at(const StepContents& step) const {
    return current && current->ref == step.ref && uncommitted.empty();
  }

  FileLock lock_ranks() const {
    make_directories(ranks_folder());
    FileLock turn(File::open_for_update(ranks_folder() / "turn.lock"));
    while (!turn.try_lock(FileLock::Kind::exclusive))
      sleep_for(reader->runtime, std::chrono::milliseconds(5));
    return turn;
  }

  // Brings the directory to `target`, or returns the prepared update that will. Replaces `target` if it was
  // the head, and the head has moved.
  std::shared_ptr<Lead> move_directory_to(StepContents& target, const StepSelector& selector,
                                          PatchCache& cache) {
    const auto retarget = [&](const Digest& manifest) {
      if (manifest == target.ref.sha256) return;
      target = current && current->ref.sha256 == manifest ? *current : fetch({.manifest = manifest});
    };
    FileLock lock(File::open_for_update(ranks_folder() / "lead.lock"));
    if (!lock.try_lock(FileLock::Kind::exclusive)) {
      const std::optional<PatchCache::Entry> pending = cache.newest();
      if (!pending ||
          ((selector.step || selector.manifest || selector.tag) && pending->to != target.ref.sha256)) {
        fail(ErrorClass::busy,
             "another rank has prepared another step in {}; ask again once it has committed",
             quote(directory.native()));
      }
      retarget(pending->to);
      return nullptr;
    }
    // Each try has a new Puller, which does not know what the last one said.
    Runtime runtime = reader->runtime;
    runtime.on_notice = [tell = runtime.on_notice, last = last_stale_notice](const Notice& notice) {
      if (notice.kind == NoticeKind::stale_chain && std::exchange(*last, notice.text) == notice.text) return;
      if (tell) tell(notice);
    };
    auto next =
        std::make_shared<Lead>(Lead{std::move(lock), Puller(reader->store, directory, options, runtime)});
    const std::optional<PulledStep> before = next->puller.held();
    if (before && before->manifest == target.ref.sha256 && !must_check_directory) return nullptr;
    next->update = next->puller.prepare(selector);
    must_check_directory = false;
    if (!next->update) {
      const std::optional<PulledStep> now = next->puller.held();
      if (!now) fail_older_chain();
      try {
        retarget(now->manifest);
      } catch (const Error& error) {
        // The directory has a step that this chain does not list yet.
        if (error.error_class() != ErrorClass::not_found) throw;
        fail_older_chain();
      }
      return nullptr;
    }
    last_stale_notice->clear();
    const Pulled pulled = next->update->summary();
    retarget(pulled.now.manifest);
    if (pulled.before && pulled.before->manifest != pulled.now.manifest &&
        has_same_offsets(directory, *target.layout, reader->runtime)) {
      cache.add(*next->update);
      // A path from an anchor may have repaired damaged files, which the other ranks must not read. So that
      // update is committed at once.
      if (!pulled.from_anchor) return next;
    }
    next->update->commit();
    return nullptr;
  }

  std::shared_ptr<StoreReader> reader;
  fs::path directory;
  PullerOptions options;

  std::optional<StepContents> current;
  // The steps whose patches were handed out and not committed. The engine may have taken any of them.
  std::vector<StepContents> uncommitted;
  std::uint64_t updates = 0;
  std::weak_ptr<std::shared_ptr<Lead>> lead;
  std::shared_ptr<std::string> last_stale_notice = std::make_shared<std::string>();
  bool must_check_directory = false;
  bool must_rebuild_cache = false;
};

class Mirror::RankUpdate final : public FollowerUpdate {
 public:
  RankUpdate(std::shared_ptr<State> owner, RankPatches patches, std::shared_ptr<Lead> lead)
      : owner_(std::move(owner)),
        number_(owner_->updates),
        patches_(std::move(patches)),
        info_(info_of(patches_.target)),
        lead_(std::make_shared<std::shared_ptr<Lead>>(std::move(lead))) {
    owner_->lead = lead_;
  }

  const StepInfo& step() const override { return info_; }
  std::size_t tensor_count() const override { return patches_.target.layout->tensors().size(); }

  TensorPatch describe(std::size_t tensor) const override {
    return empty_patch(*patches_.target.layout, tensor);
  }
  std::optional<TensorPatch> patch(std::size_t tensor) override {
    return hand_out(tensor, [&] { return patches_.patch(tensor); });
  }
  std::optional<TensorPatch> whole(std::size_t tensor) override {
    return hand_out(tensor, [&] { return patches_.whole(tensor); });
  }

  void commit(CommitCheck /*check*/) override {
    if (is_committed_) return;
    check_is_latest();
    is_committed_ = true;
    owner_->current = patches_.target;
    owner_->uncommitted.clear();
    if (*lead_) std::exchange(*lead_, nullptr)->update.value().commit();
  }

 private:
  std::optional<TensorPatch> hand_out(std::size_t tensor,
                                      const std::function<std::optional<TensorPatch>()>& read) {
    if (tensor >= tensor_count()) fail(ErrorClass::usage, "the update has no tensor number {}", tensor);
    if (is_committed_) fail(ErrorClass::usage, "the update is committed; take its patches before that");
    check_is_latest();
    std::vector<StepContents>& uncommitted = owner_->uncommitted;
    if (uncommitted.empty() || uncommitted.back().ref != patches_.target.ref)
      uncommitted.push_back(patches_.target);
    try {
      return read();
    } catch (const Error& error) {
      owner_->must_check_directory = true;
      if (error.error_class() != ErrorClass::conflict) owner_->must_rebuild_cache = true;
      throw;
    }
  }

  void check_is_latest() const {
    if (owner_->updates != number_) fail(ErrorClass::conflict, "a later prepare() has replaced this update");
  }

  std::shared_ptr<State> owner_;
  std::uint64_t number_;
  RankPatches patches_;
  StepInfo info_;
  std::shared_ptr<std::shared_ptr<Lead>> lead_;
  bool is_committed_ = false;
};

Mirror::Mirror(std::shared_ptr<Store> store, const fs::path& directory, PullerOptions options,
               Runtime runtime) {
  if (directory.empty()) fail(ErrorClass::usage, "the directory's path is empty");
  if (!options.exclude.empty()) fail(ErrorClass::usage, "a shared directory cannot leave files out");
  options.wait_on_older = true;
  options.skip_pruned = true;
  if (options.base && !options.base->empty()) options.base = fs::absolute(*options.base);
  auto reader = std::make_shared<StoreReader>(std::move(store), std::move(runtime),
                                              ChainReader::Options{options.trust}, OnOlderChain::wait);
  state_.reset(new State{std::move(reader), fs::absolute(directory), std::move(options)});
}

std::unique_ptr<FollowerUpdate> Mirror::prepare(const StepSelector& selector) {
  State& state = *state_;
  ++state.updates;
  if (const auto lead = state.lead.lock()) lead->reset();
  RankPatches patches{state.directory, state.fetch(selector)};
  if (state.is_at(patches.target)) return nullptr;

  const FileLock turn = state.lock_ranks();
  if (std::exchange(state.must_rebuild_cache, false)) discard(state.ranks_folder() / "patches");
  make_directories(state.ranks_folder() / "patches");
  PatchCache cache(state.ranks_folder() / "patches");
  std::shared_ptr<Lead> lead = state.move_directory_to(patches.target, selector, cache);
  if (state.is_at(patches.target)) {
    if (lead) lead->update.value().commit();
    return nullptr;
  }
  const std::size_t tensor_count = patches.target.layout->tensors().size();
  if (const auto newest = cache.newest(); newest && newest->to == patches.target.ref.sha256)
    patches.latest.emplace(newest->path, tensor_count);
  if (state.current) {
    patches.current = state.uncommitted;
    patches.current.push_back(*state.current);
    const auto is_target = [&](const StepContents& step) { return step.ref == patches.target.ref; };
    if (std::ranges::all_of(state.uncommitted, is_target)) {
      for (const PatchCache::Entry& entry :
           cache.path_between(state.current->ref.sha256, patches.target.ref.sha256))
        patches.path.emplace_back(entry.path, tensor_count);
    }
  }
  return std::make_unique<RankUpdate>(state_, std::move(patches), std::move(lead));
}

std::optional<Head> Mirror::poll() { return state_->reader->poll_head(); }

StepReader Mirror::open(const StepSelector& selector) { return {state_->reader, selector}; }

std::optional<StepInfo> Mirror::held() const {
  return state_->current ? std::optional(info_of(*state_->current)) : std::nullopt;
}

void Mirror::resume(std::shared_ptr<Store> store, Runtime runtime) {
  state_->reader->resume(std::move(store), std::move(runtime));
}

}  // namespace pulsepack
