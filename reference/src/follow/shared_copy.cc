#include "follow/shared_copy.h"

#include <algorithm>
#include <utility>

#include "base/runtime.h"

namespace pulsepack {

StepContents Rank::fetch(const ChainView& view, const StepRecord& record) const {
  StepContents contents =
      fetch_contents(view.repository(), view.identity().run, record, current ? &*current : nullptr);
  require_kept(*contents.layout, record, items_for_ranks(*contents.layout));
  return contents;
}

StepContents Rank::fetch(const StepSelector& selector) const {
  StepContents contents;
  reader->with_step(selector,
                    [&](const ChainView& view, const StepRecord& record) { contents = fetch(view, record); });
  return contents;
}

bool Rank::is_at(const StepContents& step) const {
  return current && current->ref == step.ref && uncommitted.empty();
}

const StepContents* Rank::start_towards(const StepContents& target) const {
  const auto is_target = [&](const StepContents& step) { return step.ref == target.ref; };
  return current && std::ranges::all_of(uncommitted, is_target) ? &*current : nullptr;
}

std::function<void(const Notice&)> Rank::notices() const {
  return [tell = reader->runtime.on_notice, last = last_stale_notice](const Notice& notice) {
    if (notice.kind == NoticeKind::stale_chain && std::exchange(*last, notice.text) == notice.text) return;
    if (tell) tell(notice);
  };
}

ItemSet items_for_ranks(const Layout& layout) {
  ItemSet items(layout.tensors().size(), true);
  items.resize(layout.items().size(), false);
  return items;
}

FileLock wait_for_lock(File file, const Runtime& runtime) {
  FileLock lock(std::move(file));
  constexpr std::chrono::milliseconds kPause(5);
  constexpr std::chrono::seconds kPatience(10);
  for (auto waited = kPause; !lock.try_lock(FileLock::Kind::exclusive); waited += kPause) {
    if (waited == kPatience)
      notify(runtime, NoticeKind::waiting,
             "waiting for another process that shares this copy; it is still fetching a step, or it is "
             "stopped or frozen");
    sleep_for(runtime, kPause);
  }
  return lock;
}

}  // namespace pulsepack
