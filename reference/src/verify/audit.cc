#include "verify/audit.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/thread_pool.h"
#include "chain/chain_reader.h"
#include "pipeline/origin_blocks.h"
#include "pulsepack/advice.h"
#include "repository/kept_chains.h"
#include "repository/origin_stores.h"
#include "repository/parallel.h"

namespace pulsepack {
namespace {

// The objects that a writer may have deleted after it dropped them from the chain.
std::set<std::string> absent_objects(const FaultLog& faults) {
  std::set<std::string> keys;
  for (const auto& [key, entry] : faults.entries()) {
    if (entry.error.allows(Recovery::reload)) keys.insert(key);
  }
  return keys;
}

}  // namespace

Audit::Audit(const Repository& repository, VerifyOptions options, const Runtime& runtime,
             ObjectRepairer repairer)
    : repository_(repository.without_local_copies()),
      options_(options),
      runtime_(runtime),
      faults_(std::move(repairer)) {}

// A missing object may just have been pruned. It counts as a fault only if a chain that is read afterwards
// still names it.
void Audit::run() {
  std::set<std::string> absent_before;
  ChainReader(repository_, {options_.trust}).repeat_while_overtaken([&](const ChainView& current) {
    examine(current);
    check_tags();
    if (current.chain().origin) check_stand_in();
    const std::set<std::string> absent = absent_objects(faults_);
    return std::ranges::includes(std::exchange(absent_before, absent), absent);
  });
}

void Audit::examine(const ChainView& chain) {
  view_ = chain;
  faults_.clear();
  graph_ = {};
  lost_pages_.clear();
  count(kChainKey, view().object().bytes.size());
  read_records(view().chain().records);
  check_step_order();

  ThreadPool downloads(repository_.parallelism());
  std::vector<AuditedStep>& steps = graph_.steps;
  std::vector<std::optional<StepContents>> known(downloads.size());
  downloads.for_each(steps.size(), [&](unsigned worker, std::uint64_t i) {
    throw_if_cancelled(runtime_);
    steps[i].facts = check_manifest(steps[i].record, known[worker]);
  });
  known.clear();
  downloads.for_each(steps.size(), [&](unsigned, std::uint64_t i) {
    for (const EdgeRecord& edge : steps[i].record.edges) steps[i].edges.push_back(check_edge(steps[i], edge));
  });
  if (options_.deep) deep_verify(view(), graph_, faults_, runtime_);
  graph_.settle(view().head().serial);
  remember_good();
}

// NOLINTNEXTLINE(misc-no-recursion): levels fall at each page, and are limited
void Audit::read_records(const RecordList& records) {
  view().prefetch(records.pages);
  for (const ChainPageRef& ref : records.pages) {
    throw_if_cancelled(runtime_);
    count(ref.page.key, ref.page.size);
    std::shared_ptr<const RecordList> page;
    if (faults_.passes(named_object(ref.page, ObjectKind::chain_page), [&] { page = view().page(ref); })) {
      read_records(*page);
    } else {
      lost_pages_.push_back(ref.bounds);
    }
  }
  for (const StepRecord& record : records.steps) graph_.steps.push_back({record});
}

// Decoding a page checks the order within it.
void Audit::check_step_order() {
  std::optional<Step> last_live;
  for (const AuditedStep& step : graph_.steps) {
    if (step.record.abandoned) continue;
    if (last_live && step.record.step <= *last_live) {
      faults_.add(kChainKey, ErrorClass::malformed,
                  fmt::format("step {} is repeated or out of order", number_of(step.record.step)));
    }
    last_live = step.record.step;
  }
}

// Only for the current chain: nothing selects by the tags of a mirror's kept chains.
void Audit::check_tags() {
  for (const auto& [name, serial] : view().chain().tags) {
    if (!may_keep(serial))
      faults_.passes(kChainKey, [&tag = name, at = serial] { fail_dangling_tag(tag, at); });
  }
}

// The origin may still make up for damage here, but a mirror is there for the day when it does not.
void Audit::check_stand_in() {
  std::optional<StandIn> stand_in;
  faults_.passes(kStandInKey, [&] { stand_in = fetch_stand_in(repository_); });
  has_stand_in_ = stand_in || faults_.entries().contains(kStandInKey);
  if (!stand_in) return;
  count(kStandInKey, stand_in->root.size);
  const std::vector<NamedObject> objects = stand_in->objects();
  for_each_in_parallel(repository_, objects, runtime_, [&](const NamedObject& object) {
    count(object.key, object.size);
    faults_.passes(object.key, [&] {
      if (options_.deep) fetch_checked(repository_, object);
      check_stored_size(repository_, object);
    });
  });
}

bool Audit::may_keep(Serial serial) const {
  return graph_.find(serial) != nullptr || std::ranges::any_of(lost_pages_, [&](const RecordBounds& page) {
           return page.first_serial <= serial && serial <= page.last_serial;
         });
}

std::optional<ManifestFacts> Audit::check_manifest(const StepRecord& record,
                                                   std::optional<StepContents>& known) {
  if (const auto good = good_manifests_.find(record.manifest.key); good != good_manifests_.end())
    return good->second;
  count(record.manifest.key, record.manifest.size);
  std::optional<StepContents> contents;
  const auto fetch = [&] {
    contents = fetch_contents(repository_, view().identity().run, record, known ? &*known : nullptr);
  };
  if (!FaultLog().passes(record.manifest.key, fetch)) contents = check_each_page(record);
  if (!contents) return std::nullopt;
  for (const ObjectRef& page : contents->manifest.stored_pages()) count(page.key, page.size);
  if (!faults_.passes(kChainKey, [&] { kept_items(*contents->layout, record); })) return std::nullopt;
  known = std::move(contents);
  return ManifestFacts{known->layout->block_count(), known->manifest.digests.checkpoint};
}

// Slow path: reports each bad page, and tries to repair it.
std::optional<StepContents> Audit::check_each_page(const StepRecord& record) {
  const RunId& run = view().identity().run;
  Manifest manifest;
  if (!faults_.passes(named_object(record.manifest, ObjectKind::manifest),
                      [&] { manifest = fetch_manifest(repository_, run, record); })) {
    return std::nullopt;
  }
  bool is_whole = true;
  for (const NamedObject& object : objects_of_manifest(record.manifest, manifest)) {
    count(object.key, object.size);
    if (!faults_.passes(object, [&] { fetch_checked(repository_, object); })) is_whole = false;
  }
  std::optional<StepContents> contents;
  if (is_whole)
    faults_.passes(record.manifest.key, [&] { contents = fetch_contents(repository_, run, record); });
  return contents;
}

EdgeHealth Audit::check_edge(const AuditedStep& step, const EdgeRecord& record) {
  throw_if_cancelled(runtime_);
  if (good_edges_.contains(record.root.key)) return options_.deep ? EdgeHealth::verified : EdgeHealth::intact;
  count(record.root.key, record.root.size);
  Edge edge;
  const bool is_usable = faults_.passes(named_object(record.root, kind_of(record)), [&] {
    edge = fetch_edge_root(repository_, record);
    check_ends(step, record, edge);
  });
  if (!is_usable) return EdgeHealth::unusable;
  EdgeHealth health = EdgeHealth::intact;
  const auto check_origin = [&] { check_origin_present(repository_, edge.loan.value(), runtime_); };
  if (edge.loan && !faults_.passes(record.root.key, check_origin)) health = EdgeHealth::damaged;
  for (const NamedObject& object : objects_of_edge(record, edge)) {
    count(object.key, object.size);
    // A deep check is about to read all of it.
    if (options_.deep || object.key == record.root.key) continue;
    if (!faults_.passes(object, [&] { check_stored_size(repository_, object); }))
      health = EdgeHealth::damaged;
  }
  return health;
}

void Audit::check_ends(const AuditedStep& step, const EdgeRecord& record, const Edge& edge) const {
  const AuditedStep* base = graph_.find(record.base);
  if (!record.is_anchor() && !may_keep(record.base))
    fail(ErrorClass::malformed, "it builds on serial {}, which the chain does not keep", record.base);
  if (edge.target != step.record.manifest.sha256 ||
      (base != nullptr && edge.base != base->record.manifest.sha256)) {
    fail(ErrorClass::malformed, "it joins other steps than the chain says");
  }
  const auto check_count = [](const AuditedStep* end, std::uint64_t count) {
    if (end == nullptr || !end->facts || end->facts->block_count == count) return;
    fail(ErrorClass::malformed, "it counts {} blocks in step {}, which has {}", count,
         number_of(end->record.step), end->facts->block_count);
  };
  check_count(&step, edge.block_count);
  check_count(base, edge.base_block_count);
}

void Audit::count(const std::string& key, std::uint64_t size) {
  const std::scoped_lock lock(mutex_);
  if (counted_.insert(key).second) counted_size_ += size;
}

void Audit::remember_good() {
  const EdgeHealth good = options_.deep ? EdgeHealth::verified : EdgeHealth::intact;
  for (const AuditedStep& step : graph_.steps) {
    if (!step.facts) continue;
    good_manifests_.emplace(step.record.manifest.key, *step.facts);
    for (std::size_t i = 0; i < step.edges.size(); ++i) {
      const EdgeRecord& edge = step.record.edges[i];
      if (step.edges[i] == good && graph_.has_path(edge.base)) good_edges_.insert(edge.root.key);
    }
  }
}

bool Audit::is_lost(const AuditedStep& step) const {
  return !step.facts || !(step.incoming_edge || (step.was_rebuilt && step.is_connected));
}

Verified Audit::report() const {
  Verified verified{.run = view().identity().run,
                    .generation = view().chain().generation,
                    .key = view().identity().current_key(),
                    .steps = graph_.steps.size(),
                    .objects = counted_.size(),
                    .size = counted_size_};
  verified.origin = view().chain().origin;
  Damage& damage = verified.damage;
  for (const auto& [key, entry] : faults_.entries())
    damage.faults.push_back({key, entry.error.error_class(), entry.error.what(), entry.error.hints()});
  for (const AuditedStep& step : graph_.steps) {
    if (is_lost(step))
      damage.lost_steps.push_back({step.record.step, step.record.manifest.sha256, step.record.abandoned});
  }
  for (const RecordBounds& page : lost_pages_)
    damage.lost_ranges.push_back({page.lowest_step, page.highest_step});
  return verified;
}

Verified Audit::report_with_kept_chains() {
  report_lost_pin(view(), runtime_);
  Verified all = report();
  const ChainView current = view();
  std::map<std::string, Fault> faults;
  for (const Fault& fault : all.damage.faults) faults.emplace(fault.object, fault);
  // For each step, the record with the most files, which is the one that a restore uses.
  std::map<Digest, StepRecord> fullest;
  for (const AuditedStep& step : graph_.steps) fullest.emplace(step.record.manifest.sha256, step.record);

  const auto add_chain = [&](const std::string& key, const ChainView& kept) {
    examine(kept);
    const Verified found = report();
    // A concurrent copy that deletes removes the chain before its objects, so this is no damage.
    if (!found.damage.empty() && !current.repository().size_of(key)) return false;
    all.objects = found.objects;
    all.size = found.size;
    for (const Fault& fault : found.damage.faults) faults.emplace(fault.object, fault);
    std::ranges::copy(found.damage.lost_ranges, std::back_inserter(all.damage.lost_ranges));
    for (const AuditedStep& step : graph_.steps) {
      const StepRecord& record = step.record;
      const auto [known, is_new] = fullest.emplace(record.manifest.sha256, record);
      if (!is_new && !has_more_files(record, known->second)) continue;
      known->second = record;
      std::vector<LostStep>& lost = all.damage.lost_steps;
      if (is_lost(step) && std::ranges::count(lost, known->first, &LostStep::manifest) == 0)
        lost.push_back({record.step, known->first, record.abandoned});
    }
    return false;
  };
  search_kept_chains(current, options_.trust, add_chain, [&](const Error& error) {
    faults.emplace(error.object(), Fault{error.object(), error.error_class(), error.what()});
  });
  all.steps = std::max<std::uint64_t>(all.steps, fullest.size());
  all.damage.faults.clear();
  for (auto& [key, fault] : faults) all.damage.faults.push_back(std::move(fault));
  return all;
}

}  // namespace pulsepack
