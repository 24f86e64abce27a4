#include "repository/chain_view.h"

#include <algorithm>
#include <mutex>

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "format/limits.h"
#include "pulsepack/advice.h"
#include "repository/read_ahead.h"
#include "repository/repository.h"

namespace pulsepack {

struct ChainView::PageCache {
  std::mutex mutex;
  ChainPages pages;
  std::uint64_t size = 0;   // of `pages` as they are stored
  std::size_t fetched = 0;  // including those that were dropped since
};

ChainView::ChainView(const Repository& repository, VersionedObject object,
                     const std::optional<PublicKey>& trust)
    : repository_(repository),
      object_(std::move(object)),
      hash_(sha256(object_.bytes)),
      cache_(std::make_shared<PerProcess<PageCache>>()) {
  with_error_context(kChainKey, [&] {
    Envelope envelope = open_envelope(ObjectKind::chain, object_.bytes, trust);
    identity_ = std::move(envelope.identity);
    chain_ = decode_chain(envelope.body);
    if (!identity_.keys.empty() && identity_.keys.back().generation > chain_.generation) {
      fail(ErrorClass::malformed, "it is signed by a key that was granted for a later generation");
    }
  });
}

std::optional<ChainView> ChainView::load_if_exists(const Repository& repository,
                                                   const std::optional<PublicKey>& trust) {
  VersionedObject object = repository.get_chain();
  if (object.state == VersionedObject::State::absent) return std::nullopt;
  return ChainView(repository, std::move(object), trust);
}

ChainView ChainView::load(const Repository& repository, const std::optional<PublicKey>& trust) {
  std::optional<ChainView> view = load_if_exists(repository, trust);
  if (!view) fail_no_chain(repository);
  return std::move(*view);
}

ChainView ChainView::with_cache() const {
  ChainView copy = *this;
  copy.repository_ = repository_.with_cache();
  return copy;
}

std::shared_ptr<const RecordList> ChainView::cached_page(const ChainPageRef& ref) const {
  PageCache& cache = **cache_;
  const std::scoped_lock lock(cache.mutex);
  const auto found = cache.pages.find(ref.page.sha256);
  return found != cache.pages.end() ? found->second : nullptr;
}

std::shared_ptr<const RecordList> ChainView::page(const ChainPageRef& ref) const {
  constexpr std::uint64_t kMostCachedSize = 8 * kMiB;
  return with_error_context(ref.page.key, [&] {
    std::shared_ptr<const RecordList> records = cached_page(ref);
    if (!records) {
      records = std::make_shared<const RecordList>(
          decode_chain_page(repository_.fetch_object(ref.page), chain().write_features));
      PageCache& cache = **cache_;
      const std::scoped_lock lock(cache.mutex);
      if (cache.size > kMostCachedSize) {
        cache.pages.clear();
        cache.size = 0;
      }
      cache.pages.emplace(ref.page.sha256, records);
      cache.size += ref.page.size;
      ++cache.fetched;
    }
    check_page_fits(*records, ref);
    return records;
  });
}

void ChainView::prefetch(std::span<const ChainPageRef> refs) const {
  // More might push each other out of the cache before they are used.
  constexpr std::uint64_t kMostSize = kMiB;
  std::vector<const ChainPageRef*> absent;
  std::uint64_t size = 0;
  for (const ChainPageRef& ref : refs) {
    if (!cached_page(ref) && (size += ref.page.size) <= kMostSize) absent.push_back(&ref);
  }
  if (absent.size() < 2 || repository_.parallelism() == 1) return;
  ThreadPool(repository_.parallelism()).for_each(absent.size(), [&](unsigned, std::uint64_t i) {
    try_ahead([&] { page(*absent[i]); });
  });
}

// The last of `refs` is needed now. A lookup takes a few pages, so a caller that has taken more is going back
// through the chain, and gets some of the pages before it too.
void ChainView::read_ahead(std::span<const ChainPageRef> refs) const {
  if (cached_page(refs.back())) return;
  PageCache& cache = **cache_;
  std::unique_lock lock(cache.mutex);
  const std::size_t count =
      std::min({cache.fetched / 2, refs.size(), std::size_t{repository_.parallelism()}});
  lock.unlock();
  prefetch(refs.last(count));
}

std::optional<StepRecord> ChainView::search(const std::function<bool(const StepRecord&)>& stop_at,
                                            const std::function<bool(const ChainPageRef&)>& enter) const {
  return search_in(chain_.records, stop_at, enter);
}

// NOLINTNEXTLINE(misc-no-recursion): levels fall at each page, and are limited
std::optional<StepRecord> ChainView::search_in(const RecordList& records,
                                               const std::function<bool(const StepRecord&)>& stop_at,
                                               const std::function<bool(const ChainPageRef&)>& enter) const {
  const auto found = std::find_if(records.steps.rbegin(), records.steps.rend(), std::cref(stop_at));
  if (found != records.steps.rend()) return *found;
  for (auto ref = records.pages.rbegin(); ref != records.pages.rend(); ++ref) {
    if (enter && !enter(*ref)) continue;
    read_ahead({records.pages.begin(), ref.base()});
    if (auto record = search_in(*page(*ref), stop_at, enter)) return record;
  }
  return std::nullopt;
}

// NOLINTNEXTLINE(misc-no-recursion): levels fall at each page, and are limited
void ChainView::gather(const RecordList& records, const ChainPages& known, ChainPages& pages,
                       std::vector<StepRecord>& found) const {
  std::vector<ChainPageRef> unknown = records.pages;
  std::erase_if(unknown, [&](const ChainPageRef& ref) { return known.contains(ref.page.sha256); });
  prefetch(unknown);
  for (const ChainPageRef& ref : records.pages) {
    const auto kept = known.find(ref.page.sha256);
    const RecordList& below = *(pages[ref.page.sha256] = kept != known.end() ? kept->second : page(ref));
    with_error_context(ref.page.key, [&] { check_page_fits(below, ref); });
    gather(below, known, pages, found);
  }
  found.insert(found.end(), records.steps.begin(), records.steps.end());
}

std::vector<StepRecord> ChainView::all_records(ChainPages& known) const {
  std::vector<StepRecord> records;
  ChainPages pages;
  gather(chain_.records, known, pages, records);
  known = std::move(pages);
  return records;
}

std::vector<StepRecord> ChainView::all_records() const {
  ChainPages none;
  return all_records(none);
}

std::optional<StepRecord> ChainView::find_serial(Serial serial) const {
  return search([&](const StepRecord& record) { return record.serial == serial; },
                [&](const ChainPageRef& ref) {
                  return ref.bounds.first_serial <= serial && serial <= ref.bounds.last_serial;
                });
}

StepRecord ChainView::base_of(const EdgeRecord& edge) const {
  std::optional<StepRecord> base = find_serial(edge.base);
  if (!base)
    fail(ErrorClass::malformed, "{} builds on serial {}, which the chain does not keep", edge.root.key,
         edge.base);
  return std::move(*base);
}

std::optional<StepRecord> ChainView::find_at_most(Step step) const {
  return search([&](const StepRecord& record) { return !record.abandoned && record.step <= step; },
                [&](const ChainPageRef& ref) { return ref.bounds.lowest_step <= step; });
}

std::optional<StepRecord> ChainView::find_live(Step step) const {
  std::optional<StepRecord> record = find_at_most(step);
  return record && record->step == step ? record : std::nullopt;
}

std::optional<StepRecord> ChainView::find_again(Serial serial, const Digest& manifest) const {
  const auto is_it = [&](const StepRecord& record) { return record.manifest.sha256 == manifest; };
  if (const std::optional<StepRecord> record = find_serial(serial))
    return is_it(*record) ? record : std::nullopt;
  return search(is_it, [&](const ChainPageRef& ref) { return ref.bounds.last_serial > serial; });
}

StepRecord ChainView::select(const StepSelector& selector) const {
  if (selector.tag) {
    const auto tag = chain_.tags.find(*selector.tag);
    const auto record = tag != chain_.tags.end() ? find_serial(tag->second) : std::nullopt;
    if (tag != chain_.tags.end() && !record) fail_dangling_tag(tag->first, tag->second);
    if (record && selector.manifest.value_or(record->manifest.sha256) == record->manifest.sha256)
      return *record;
    fail(ErrorClass::not_found, {Advice::list_tags}, "the store has no such step tagged {}",
         quote(*selector.tag));
  }
  if (selector.manifest) {
    const auto record =
        search([&](const StepRecord& candidate) { return candidate.manifest.sha256 == *selector.manifest; });
    if (record && selector.step.value_or(record->step) == record->step) return *record;
    fail(ErrorClass::not_found, {Advice::list_steps}, "the store keeps no such step with the manifest {}",
         selector.manifest->hex());
  }
  if (!selector.step) return head();
  const Step step = *selector.step;
  if (const auto record = find_live(step)) return *record;
  if (chain_.pruned && chain_.pruned->lowest <= step && step <= chain_.pruned->highest) {
    fail(ErrorClass::pruned, {Advice::list_steps}, "step {} is not kept: steps between {} and {} were pruned",
         number_of(step), number_of(chain_.pruned->lowest), number_of(chain_.pruned->highest));
  }
  fail(ErrorClass::not_found, {Advice::list_steps}, "the store has no step {}, and its head is step {}",
       number_of(step), number_of(head().step));
}

void fail_dangling_tag(const std::string& name, Serial serial) {
  fail(ErrorClass::malformed, {{Advice::mend_tag, name}},
       "the tag {} names no step: the chain has no serial {}", quote(name), serial);
}

void fail_no_chain(const Repository& repository) {
  fail(ErrorClass::not_found, {Advice::repair_lost_store},
       "there is no store at {}: it has no object named '{}', so check the location", repository.location(),
       kChainKey);
}

}  // namespace pulsepack
