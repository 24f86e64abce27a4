#include "pulsepack/mirror.h"

#include <utility>

#include "base/fail.h"
#include "follow/chain_memory.h"
#include "follow/shared_copy.h"
#include "pipeline/step_info.h"
#include "pull/pull_folder.h"
#include "pulsepack/step_reader.h"
#include "tensors/tensor_patch.h"

namespace pulsepack {

struct Mirror::State {
  Rank rank;
  fs::path directory;
  std::unique_ptr<SharedCopy> copy;
  std::uint64_t updates = 0;
};

class Mirror::RankUpdate final : public FollowerUpdate {
 public:
  RankUpdate(std::shared_ptr<State> owner, RankPatches patches)
      : owner_(std::move(owner)),
        number_(owner_->updates),
        patches_(std::move(patches)),
        info_(info_of(patches_.target)) {}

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
    owner_->rank.current = patches_.target;
    owner_->rank.uncommitted.clear();
    // The readers keep the copy alive, and a caller may keep a committed update for long.
    patches_.read_sparse = nullptr;
    patches_.read_whole = nullptr;
    if (patches_.commit) patches_.commit();
  }

 private:
  std::optional<TensorPatch> hand_out(std::size_t tensor,
                                      const std::function<std::optional<TensorPatch>()>& read) {
    if (tensor >= tensor_count()) fail(ErrorClass::usage, "the update has no tensor number {}", tensor);
    if (is_committed_) fail(ErrorClass::usage, "the update is committed; take its patches before that");
    check_is_latest();
    std::vector<StepContents>& uncommitted = owner_->rank.uncommitted;
    if (uncommitted.empty() || uncommitted.back().ref != patches_.target.ref)
      uncommitted.push_back(patches_.target);
    try {
      return read();
    } catch (const Error& error) {
      owner_->copy->note_failed_read(error);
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
  bool is_committed_ = false;
};

Mirror::Mirror(std::shared_ptr<Store> store, const fs::path& directory, PullerOptions options,
               Runtime runtime, Keeping keeping) {
  if (directory.empty()) fail(ErrorClass::usage, "the directory's path is empty");
  if (!options.exclude.empty()) fail(ErrorClass::usage, "a shared directory cannot leave files out");
  options.wait_on_older = true;
  options.skip_pruned = true;
  if (options.base && !options.base->empty()) options.base = fs::absolute(*options.base);
  auto reader = std::make_shared<StoreReader>(std::move(store), std::move(runtime),
                                              ChainReader::Options{options.trust}, OnOlderChain::wait);
  const fs::path place = fs::absolute(directory);
  if (std::exchange(options.start_over, false)) forget_last_seen(place);
  const auto make_copy = keeping == Keeping::memory ? copy_in_memory : copy_in_files;
  state_.reset(new State{{std::move(reader)}, place, make_copy(place, std::move(options))});
}

std::unique_ptr<FollowerUpdate> Mirror::prepare(const StepSelector& selector) {
  ++state_->updates;
  Rank& rank = state_->rank;
  std::optional<RankPatches> patches = state_->copy->prepare(rank, selector);
  if (!patches) return nullptr;
  if (rank.current) {
    patches->current = rank.uncommitted;
    patches->current.push_back(*rank.current);
  }
  return std::make_unique<RankUpdate>(state_, std::move(*patches));
}

void Mirror::check_chain() {
  const Rank& rank = state_->rank;
  const ChainMemory memory(state_->directory);
  rank.reader->with_step({}, [&](const ChainView& view, const StepRecord&) {
    memory.check(view, {.on_notice = rank.notices()});
  });
}

std::optional<Head> Mirror::poll(const StepSelector& selector) { return state_->rank.reader->poll(selector); }

StepReader Mirror::open(const StepSelector& selector) { return {state_->rank.reader, selector}; }

std::optional<StepInfo> Mirror::held() const {
  return state_->rank.current ? std::optional(info_of(*state_->rank.current)) : std::nullopt;
}

void Mirror::resume(std::shared_ptr<Store> store, Runtime runtime) {
  state_->rank.reader->resume(std::move(store), std::move(runtime));
}

}  // namespace pulsepack
