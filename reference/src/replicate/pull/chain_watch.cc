#include "replicate/pull/chain_watch.h"

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "format/limits.h"

namespace pulsepack {

std::optional<ChainView> ChainWatch::fetch() {
  VersionedObject object = store_.get(kChainKey, limits::kChainSize, version_);
  if (object.state == VersionedObject::State::unchanged) return std::nullopt;
  if (object.state == VersionedObject::State::absent) fail_no_chain(store_);
  return ChainView(store_, std::move(object), options_.trust);
}

bool ChainWatch::is_acceptable(const ChainView& view, const PullFolder& folder) {
  try {
    if (!memory_ && !options_.start_over) memory_ = folder.load_memory();
    if (!memory_) return true;
    if (options_.wait_on_older) return compare_chains(*memory_, view) != Succession::older;
    check_not_older(*memory_, view);
    return true;
  } catch (const Error& error) {
    if (!error.object().empty() || error.error_class() == ErrorClass::cancelled ||
        error.error_class() == ErrorClass::io) {
      throw;
    }
    fail(error.error_class(), "{}; to make {} follow this chain all the same, pull once with --start-over",
         error.what(), quote(folder.directory().native()));
  }
}

bool ChainWatch::accept(ChainView view, const PullFolder& folder) {
  if (!is_acceptable(view, folder)) {
    version_ = view.object().version;
    notify(runtime_, fmt::format("the chain at {} is older than one seen before, perhaps from a stale cache; "
                                 "waiting for a newer one (--start-over would accept it)",
                                 store_.location()));
    return false;
  }
  const ChainMemory memory = remember(view);
  if (memory != memory_) folder.save(memory);
  if (memory.key && !options_.trust && !(memory_ && memory_->key)) {
    notify(runtime_,
           fmt::format("pinned the key {}, the first that {} has seen; pass --trust to be sure of it",
                       memory.key->hex(), quote(folder.directory().native())));
  }
  memory_ = memory;
  version_ = view.object().version;
  view_ = std::move(view);
  return true;
}

}  // namespace pulsepack
