#include "follow/chain_memory.h"

#include "base/text.h"
#include "pull/pull_folder.h"
#include "pulsepack/advice.h"
#include "restore/store_reader.h"

namespace pulsepack {

ChainMemory::ChainMemory(fs::path directory) : directory_(std::move(directory)) {
  try {
    seen_ = load_last_seen(directory_);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::corrupt) throw;
    throw error.with_more_hints(ways_out());
  }
}

void ChainMemory::check(const ChainView& view, ChainReader::Options options) const {
  options.load = [this](const ChainView&) { return seen_; };
  options.ways_out = ways_out();
  if (!ChainReader(view.repository(), std::move(options)).accept(view, OnOlderChain::wait))
    fail_older_chain();
}

void ChainMemory::advance_to(const ChainView& view) const {
  const auto load = [this](const ChainView&) { return load_last_seen(directory_); };
  const auto save = [this](const LastSeenChain& seen) { save_last_seen(directory_, seen); };
  ChainReader(view.repository(), {.load = load, .save = save, .ways_out = ways_out()})
      .accept(view, OnOlderChain::wait);
}

Hints ChainMemory::ways_out() const { return {{Advice::start_over, quote(directory_.native())}}; }

}  // namespace pulsepack
