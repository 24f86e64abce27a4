#include "chain/chain_view.h"

#include <algorithm>

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "format/limits.h"
#include "pulsepack/advice.h"
#include "repository/repository.h"

namespace pulsepack {

ChainView::ChainView(const Repository& repository, VersionedObject object,
                     const std::optional<PublicKey>& trust)
    : repository_(repository), object_(std::move(object)), hash_(sha256(object_.bytes)) {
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

std::shared_ptr<const RecordList> ChainView::page(const ChainPageRef& ref) const {
  constexpr std::size_t kMostCachedPages = 128;
  return with_error_context(ref.page.key, [&] {
    auto cached = pages_.find(ref.page.sha256);
    if (cached == pages_.end()) {
      auto records =
          std::make_shared<const RecordList>(decode_chain_page(repository_.fetch_object(ref.page)));
      if (pages_.size() == kMostCachedPages) pages_.clear();
      cached = pages_.emplace(ref.page.sha256, std::move(records)).first;
    }
    check_page_fits(*cached->second, ref);
    return cached->second;
  });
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
    if (auto record = search_in(*page(*ref), stop_at, enter)) return record;
  }
  return std::nullopt;
}

std::vector<StepRecord> ChainView::all_records() const {
  std::vector<StepRecord> records;
  search([&](const StepRecord& record) {
    records.push_back(record);
    return false;
  });
  std::ranges::reverse(records);
  return records;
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
