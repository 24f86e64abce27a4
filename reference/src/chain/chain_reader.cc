#include "chain/chain_reader.h"

#include "base/error_policy.h"
#include "base/fail.h"
#include "format/limits.h"
#include "pulsepack/advice.h"

namespace pulsepack {

void ChainReader::fail_absent() const {
  if (!last_seen_) fail_no_chain(repository_);
  fail(ErrorClass::not_found, {Advice::repair_from_mirror, Advice::recover_chain},
       "the store at {} has lost its chain", repository_.location());
}

bool ChainReader::poll(OnOlderChain on_older) {
  std::optional<ObjectVersion> known = view_ ? std::optional(view_->object().version) : std::nullopt;
  if (older_version_) known = on_older == OnOlderChain::wait ? older_version_ : std::nullopt;
  VersionedObject object = repository_.get_chain(known);
  if (object.state == VersionedObject::State::absent) return false;
  if (object.state != VersionedObject::State::unchanged)
    accept({repository_, std::move(object), options_.trust}, on_older);
  return true;
}

bool ChainReader::accept(ChainView view, OnOlderChain on_older) {
  try {
    if (!last_seen_ && options_.load) last_seen_ = options_.load(view);
    if (last_seen_ && compare_chains(*last_seen_, view) == Succession::older) {
      if (on_older == OnOlderChain::fail) {
        fail(ErrorClass::rollback,
             "the chain at {} went back from epoch {}, generation {} to epoch {}, generation {}",
             repository_.location(), last_seen_->epoch, last_seen_->generation, view.chain().epoch,
             view.chain().generation);
      }
      older_version_ = view.object().version;
      if (!options_.on_notice) return false;
      options_.on_notice({NoticeKind::stale_chain,
                          fmt::format("the chain at {} is older than one seen before, perhaps from a stale "
                                      "cache; waiting for a newer one",
                                      repository_.location()),
                          options_.ways_out});
      return false;
    }
  } catch (const Error& error) {
    const ErrorClass kind = error.error_class();
    const bool is_refusal =
        kind == ErrorClass::rollback || kind == ErrorClass::untrusted || kind == ErrorClass::corrupt;
    if (!is_refusal || error.origin() == ErrorOrigin::store) throw;
    throw error.with_more_hints(options_.ways_out);
  }
  if (options_.check) options_.check(view);
  const LastSeenChain seen = remember(view);
  if (options_.save && seen != last_seen_) options_.save(seen);
  if (options_.announces_pinned_key && options_.on_notice && seen.key && !options_.trust &&
      !(last_seen_ && last_seen_->key)) {
    options_.on_notice(
        {NoticeKind::key_pinned,
         fmt::format("no key was given to trust, so this follower has pinned the key {}", seen.key->hex()),
         {Advice::give_trust}});
  }
  last_seen_ = seen;
  older_version_.reset();
  view_ = std::move(view);
  return true;
}

std::optional<ChainView> ChainReader::load_if_exists() {
  if (!poll(OnOlderChain::fail) && (last_seen_ || view_)) fail_absent();
  return view_;
}

ChainView ChainReader::load() {
  if (!poll(OnOlderChain::fail)) fail_absent();
  return view_.value();
}

void ChainReader::repeat_while_overtaken(const std::function<bool(const ChainView&)>& work,
                                         OnOlderChain on_older) {
  constexpr int kMostReloads = 16;
  if (!poll(on_older)) fail_absent();
  for (int reloads = 0; view_; ++reloads) {
    // A copy, because the work may commit, and that replaces `view_`.
    const ChainView view = *view_;
    if (work(view)) return;
    if (!poll(OnOlderChain::wait)) fail_absent();
    if (!view_ || view_->hash() == view.hash()) return;
    if (reloads == kMostReloads) {
      fail(ErrorClass::conflict,
           "the steps in {} were pruned or changed again and again while they were read; nothing is damaged, "
           "so try again, or keep more steps",
           repository_.location());
    }
  }
}

void ChainReader::with_chain(const std::function<void(const ChainView&)>& work, OnOlderChain on_older) {
  std::exception_ptr failure;
  const auto succeeds = [&](const ChainView& view) {
    try {
      failure = nullptr;
      work(view);
    } catch (const Error& error) {
      if (!error.allows(Recovery::reload)) throw;
      failure = std::current_exception();
    }
    return !failure;
  };
  repeat_while_overtaken(succeeds, on_older);
  if (failure) std::rethrow_exception(failure);
}

void ChainReader::with_step(const StepSelector& step,
                            const std::function<void(const ChainView&, const StepRecord&)>& work) {
  with_chain([&](const ChainView& view) {
    const bool is_known = selected_ && selected_->first == view.hash() && !step.step && !step.tag &&
                          step.manifest == selected_->second.record.manifest.sha256;
    if (!is_known) selected_.emplace(view.hash(), select_fullest(view, step, options_.trust));
    const SelectedStep& selected = selected_->second;
    if (!is_known && selected.is_only_in_mirror && options_.on_notice) {
      options_.on_notice(
          {NoticeKind::assumed,
           fmt::format("step {} is only in this mirror: its source {}", number_of(selected.record.step),
                       was_left_behind(view, selected.record)
                           ? "abandoned it, and continued from an earlier step"
                           : "has dropped it, and may have abandoned it before that")});
    }
    work(selected.kept_chain ? *selected.kept_chain : view, selected.record);
  });
}

void ChainReader::continue_from(std::optional<LastSeenChain> chain, const Repository& repository) {
  repository_ = repository;
  last_seen_ = chain;
  view_.reset();
  selected_.reset();
  older_version_.reset();
}

}  // namespace pulsepack
