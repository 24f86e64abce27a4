#include "publish/step_publisher.h"

#include <algorithm>
#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/text.h"
#include "chain/lost_chain.h"
#include "chain/path_search.h"
#include "chain/plain_hashes.h"
#include "format/limits.h"
#include "pipeline/origin_blocks.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

void check_step_options(Step step, const StepOptions& options) {
  if (number_of(step) > limits::kNumber)
    fail(ErrorClass::limit, "the step {} is not below 2^63", number_of(step));
  check_metadata_size(options.metadata);
  for (const auto& [key, value] : options.metadata) {
    if (!is_utf8(key) || !is_utf8(value))
      fail(ErrorClass::usage, "the metadata entry {} is not UTF-8", quote(key));
    if (value.find("PRIVATE KEY-----") != std::string::npos)
      fail(ErrorClass::usage, "the metadata entry {} holds a private key, which every reader would get",
           quote(key));
  }
}

struct HashedTarget {
  Layout layout;
  std::vector<ItemDigest> items;
};

// Empty unless the target has the digests that the manifest states.
std::optional<HashedTarget> hash_if_stated_by(StepSource& target, const Manifest& manifest) {
  if (manifest.size != target.layout().total_size()) return std::nullopt;
  const DigestTable found = target.hash_blocks(manifest.digest_scheme);
  HashedTarget hashed{found.with_plain_hashes(target.layout()), found.item_digests(target.layout())};
  if (digests_of(manifest.digest_scheme, hashed.layout, hashed.items) != manifest.digests)
    return std::nullopt;
  return hashed;
}

// `is_taken` says whether a live step has the number.
Placement choose_placement(Step head, Step step, bool is_taken, const StepOptions& options, bool replaces) {
  if (step > head) return Placement::append;
  if (replaces && is_taken) return Placement::replace;
  if (options.rewind) return Placement::rewind;
  if (!is_taken && (options.insert || replaces)) return Placement::insert;
  Hints hints{Advice::give_higher_step};
  if (!options.insert) hints.emplace_back(Advice::publish_with_rewind, std::to_string(number_of(step)));
  if (!is_taken) hints.insert(hints.begin(), Advice::insert);
  fail(ErrorClass::conflict, hints, "the store is at step {} and does not have this content as step {}",
       number_of(head), number_of(step));
}

}  // namespace

StepPublisher::StepPublisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime)
    : repository_(with_given_origin(Repository(std::move(store), runtime), options)),
      given_(std::move(options)),
      options_(given_),
      runtime_(std::move(runtime)),
      workers_(runtime_),
      writer_(repository_, options_.writer, runtime_),
      pruner_(options_, runtime_),
      anchors_(options_, runtime_) {
  writer_.change_settings([this](StoreSettings& settings) {
    apply_options(given_, settings);
    std::erase_if(settings.exclude, [&](const std::string& glob) { return waivers_.contains(glob); });
  });
}

void StepPublisher::treat_as_waiver(const std::string& glob) {
  const std::scoped_lock lock(anchors_.commit_mutex());
  waivers_.insert(glob);
}

void StepPublisher::check_options_fit(const std::optional<ChainView>& view) {
  check_digest_scheme(given_, view);
  if (!given_.origin) return;
  if (!view) {
    if (!*new_fork_) new_fork_->emplace(repository_, given_, workers_);
    return new_fork_->value().reserve();
  }
  new_fork_->reset();
  if (has_checked_origin_) return;
  check_given_origin(*view, *given_.origin, runtime_);
  has_checked_origin_ = true;
}

void StepPublisher::reserve_origin() {
  if (given_.origin) check_options_fit(writer_.load_if_exists());
}

void StepPublisher::adopt_store_settings() {
  const std::optional<ChainView> view = writer_.load_if_exists();
  check_options_fit(view);
  const StoreSettings settings = writer_.settings_after(view ? view->chain().settings : StoreSettings{});
  has_new_settings_ = view && settings != view->chain().settings;
  options_.input.exclude = given_.input.exclude;
  adopt_input_settings(settings, options_);
  has_adopted_ = true;
}

std::span<const std::string> StepPublisher::exclusions_for(const Arrangement& arrangement) {
  if (!has_adopted_ && (arrangement.like || !arrangement.file_sources.empty())) adopt_store_settings();
  return options_.input.exclude;
}

void StepPublisher::finish() {
  anchors_.wait();
  // The store remembers new settings even if there was no step to publish.
  if (std::exchange(has_new_settings_, false)) {
    const ChainView view = writer_.load();
    Attempt attempt(repository_, view.chain().generation, runtime_);
    writer_.commit(view, attempt, [](const ChainView*, ChainEdit&) {});
  }
  if (const auto view =
          has_adopted_ && options_.prune && !last_published_ ? writer_.load_if_exists() : std::nullopt)
    pruner_.note_idle(*view);
  pruner_.prune_if_due(writer_, workers_);
}

void StepPublisher::prune_if_due() {
  if (!anchors_.is_busy()) pruner_.prune_if_due(writer_, workers_);
}

Published StepPublisher::publish(Checkpoint& target, const StepOptions& options, const LocalBase& base,
                                 const FromFolder& from) {
  LocalStepSource source(target, {target.layout(), all_items(target.layout())}, options_.encoding, workers_);
  return publish(source, options, base, from);
}

Published StepPublisher::publish(StepSource& target, const StepOptions& options, const LocalBase& base,
                                 const FromFolder& from) {
  from_ = from;
  std::optional<ChainView> view = writer_.load_if_exists();
  const Step step = options.step.value_or(view ? Step{number_of(view->head().step) + 1} : Step{0});
  check_step_options(step, options);
  for (restarts_ = 0;; ++restarts_) {
    try {
      return publish_on(view, target, step, options, base);
    } catch (const Error& error) {
      if (!is_overtaken(view, error)) throw;
    }
    const StepRecord seen_head = view.value().head();
    view = writer_.load();
    if (options.rewind) check_same_head(*view, seen_head, step);
  }
}

bool StepPublisher::is_overtaken(const std::optional<ChainView>& view, const Error& error) {
  constexpr unsigned kMostRestarts = 8;
  return view && restarts_ < kMostRestarts && error.origin() == ErrorOrigin::store &&
         error.allows(Recovery::reload) && writer_.load().hash() != view->hash();
}

Published StepPublisher::publish_on(const std::optional<ChainView>& view, StepSource& target, Step step,
                                    const StepOptions& options, const LocalBase& base) {
  const StoreSettings settings = writer_.settings_after(view ? view->chain().settings : StoreSettings{});
  check_options_fit(view);
  options_.anchor_every = settings.anchor_every;
  bucket_settings_ = settings.bucket;
  pruner_.choose_policy(view ? &*view : nullptr);
  if (!view) {
    repository_.check_fit_for_new_run();
    check_no_chain_was_lost(repository_, [&](const Manifest& found) {
      return found.step == step && hash_if_stated_by(target, found).has_value();
    });
  }
  std::optional<StepRecord> same;
  std::optional<StepRecord> taken;
  bool mends = false;
  if (view && step <= view->head().step) {
    same = find_same(*view, target, step);
    mends = same && reads_back_repeats_ && is_damaged(*view, *same, target);
    if (same && !mends) {
      const SaveNote& known = last_found_.manifest.save;
      const bool would_change_store =
          !same->dropped_files.empty() ||
          (from_.replaces ? known.in_doubt != from_.save.in_doubt || known.is_final != from_.save.is_final
                          : step != view->head().step);
      if (!would_change_store || !(options.rewind || from_.replaces))
        return as_already_published(*view, *same, options);
    }
    taken = view->find_live(step);
  }
  const Placement placement = view ? choose_placement(view->head().step, step, taken.has_value(), options,
                                                      from_.replaces || (mends && !options.rewind))
                                   : Placement::append;
  try {
    if (same && !mends && same->dropped_files.empty()) {
      auto attempt = std::make_unique<Attempt>(repository_, view->chain().generation, runtime_);
      UploadedStep restated =
          restate_step(*same, contents_of(*view, *same), options.metadata, from_.save, *attempt, runtime_);
      const Upload uploaded{std::move(attempt), std::move(restated)};
      return commit(view, target, uploaded, {uploaded.step, placement, &*same, &*same});
    }
    return publish_after(view, target, step, options, base, placement,
                         same || placement == Placement::replace ? &taken.value() : nullptr);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::conflict) throw;
    // The step may be there after all: another writer published the same bytes, or our own reply was lost.
    const ChainView now = writer_.load();
    const std::optional<StepRecord> landed = find_same(now, target, step);
    if (!landed || (same && landed->manifest == same->manifest)) throw;
    return as_already_published(now, *landed, options);
  }
}

StepContents StepPublisher::contents_of(const ChainView& view, const StepRecord& record) const {
  const StepContents* known = from_.fetched ? from_.fetched(record) : nullptr;
  if (known == nullptr && last_published_) known = &*last_published_;
  return fetch_contents(repository_, view.identity().run, record, known);
}

std::optional<StepRecord> StepPublisher::find_same(const ChainView& view, StepSource& target, Step step) {
  std::optional<StepRecord> record = view.find_live(step);
  if (!record) return std::nullopt;
  Manifest manifest;
  try {
    manifest = fetch_manifest(repository_, view.identity().run, *record);
  } catch (const Error& error) {
    if (!error.allows(Recovery::reload) || writer_.load().find_serial(record->serial)) throw;
    return std::nullopt;  // pruned since `view` was read
  }
  const std::optional<HashedTarget> hashed = hash_if_stated_by(target, manifest);
  if (!hashed) return std::nullopt;
  if (manifest.has_segments &&
      !are_plain_matches_true(view, *record, fetch_contents(repository_, view.identity().run, *record),
                              hashed->layout, hashed->items, workers_))
    return std::nullopt;
  last_found_ = {record->manifest.sha256, std::move(manifest)};
  return record;
}

// A delta from the step to itself reads all of it, on whichever ranks hold the target, and stores nothing.
bool StepPublisher::is_damaged(const ChainView& view, const StepRecord& record, StepSource& target) {
  if (!record.dropped_files.empty() || (last_published_ && last_published_->ref == record.manifest))
    return false;
  try {
    const StoredStep stored{record, contents_of(view, record)};
    const Layout& layout = target.layout();
    PathSearch paths(view, runtime_);
    paths.retry([&] {
      Attempt attempt(repository_, view.chain().generation, runtime_);
      EdgeBuilder(attempt, stored.contents.manifest, layout, all_items(layout), &stored)
          .encode(target, {.path = paths.plan({record.serial}).hops}, workers_);
      target.discard_packs();
    });
    return false;
  } catch (const Error& error) {
    if (error.origin() != ErrorOrigin::store || is_overtaken(view, error)) throw;
    fall_back(Supplier::store, error, runtime_, fmt::format("storing step {} again", number_of(record.step)));
    return true;
  }
}

Published StepPublisher::as_already_published(const ChainView& view, const StepRecord& record,
                                              const StepOptions& options, const Manifest* known) {
  const std::uint64_t step = number_of(record.step);
  // Fetching it again could lose a race with prune.
  if (last_found_.hash == record.manifest.sha256) known = &last_found_.manifest;
  const Manifest manifest =
      known != nullptr ? *known : fetch_manifest(repository_, view.identity().run, record);
  for (const auto& [key, value] : options.metadata) {
    if (const auto kept = manifest.metadata.find(key);
        kept == manifest.metadata.end() || kept->second != value) {
      notify(runtime_, NoticeKind::unused,
             fmt::format("step {} was published before and cannot change, so the note {} is not kept", step,
                         quote(key + "=" + value)));
    }
  }
  if (!record.dropped_files.empty()) {
    notify(runtime_, NoticeKind::left_out,
           fmt::format(
               "step {} has lost {} to pruning, and publishing it again does not undo that", step,
               describe_dropped_files(*fetch_contents(repository_, manifest.run, record).layout, record)));
  }
  return {record.step, record.manifest.sha256, manifest.digests, manifest.size, true};
}

Published StepPublisher::publish_after(const std::optional<ChainView>& view, StepSource& target, Step step,
                                       const StepOptions& options, const LocalBase& base, Placement placement,
                                       const StepRecord* predecessor) {
  Manifest manifest{
      .step = step,
      .metadata = options.metadata,
      .published_at = unix_time(runtime_),
      .save = from_.save,
      .digest_scheme = view ? view->chain().digest_scheme : given_.digest.value_or(DigestScheme::sha256)};
  if (predecessor != nullptr && last_found_.hash == predecessor->manifest.sha256)
    manifest.published_at = next_published_at(last_found_.manifest, runtime_);
  std::optional<StepRecord> parent_record;
  if (view) {
    manifest.run = view->identity().run;
    if (step > Step{0}) parent_record = view->find_at_most(Step{number_of(step) - 1});
  } else if (*new_fork_) {
    manifest.run = new_fork_->value().run();
  } else {
    fill_random(runtime_, manifest.run.bytes);
  }
  std::optional<StoredStep> known_parent;
  try {
    if (parent_record) {
      known_parent = {*parent_record, contents_of(*view, *parent_record)};
    }
  } catch (const Error& error) {
    if (is_overtaken(view, error)) throw;
    fall_back(Supplier::store, error, runtime_,
              fmt::format("publishing step {} as an anchor", number_of(step)));
  }
  const StoredStep* parent = known_parent ? &*known_parent : nullptr;

  const bool is_new_layout = parent == nullptr || *parent->contents.layout != target.layout();
  if (is_new_layout) check_layout_size(target.layout());
  if (!view && given_.origin) return publish_fork(target, manifest, base);
  const Upload uploaded = upload(view, target, manifest, parent, base);
  const StepRecord* built_on = uploaded.step.edge.is_anchor() ? nullptr : &parent_record.value();
  return commit(view, target, uploaded, {uploaded.step, placement, built_on, predecessor});
}

Published StepPublisher::commit(const std::optional<ChainView>& view, StepSource& target,
                                const Upload& uploaded, const NewStep& new_step) {
  std::unique_lock lock(anchors_.commit_mutex());
  const PlacedStep placed = commit_step(writer_, view, *uploaded.attempt, new_step, runtime_);
  lock.unlock();
  has_new_settings_ = false;
  if (!view) unmark_first_publish(repository_, uploaded.first_publish_mark);
  const StepRecord& record = placed.record;
  const EdgeRecord& edge = record.edges.front();
  const Step step = record.step;
  const StepContents& contents = last_published_.emplace(uploaded.step.contents);

  Published published{step, contents.ref.sha256, contents.manifest.digests, contents.manifest.size};
  (edge.is_anchor() ? published.anchor_size : published.delta_size) =
      edge.total_size + size_added_by(contents, *uploaded.attempt);
  published.borrowed_size = edge.borrowed_size;
  published.compared_elements = uploaded.elements.compared;
  published.changed_elements = uploaded.elements.changed;
  if (new_step.placement == Placement::insert) {
    notify(
        runtime_, NoticeKind::changed,
        fmt::format("step {0} is added before the later steps, and the head is still step {1}, even if the "
                    "run went back to step {0}",
                    number_of(step), number_of(placed.head)),
        {Advice::rewind});
  }
  const StoredStep stored{record, contents};
  const bool needs_anchor =
      !edge.is_anchor() && anchors_.is_due(stored, pruner_.most_steps_between_anchors(), writer_, workers_);
  const bool is_pruning_late = pruner_.is_due();
  if (step == placed.head) pruner_.note_published(record.serial);
  if (needs_anchor) {
    // Pruning cannot run beside an anchor's upload, and on a slow link one may always be uploading. So prune
    // before this anchor starts, or, if the caller prunes, wait for the anchor.
    if (options_.background_anchors && !from_.defers_pruning) prune_if_due();
    published.anchor_size = anchors_.add_anchor(target, stored, writer_, workers_);
    if (from_.defers_pruning && is_pruning_late) anchors_.wait();
  }
  if (!from_.defers_pruning) prune_if_due();
  return published;
}

StepPublisher::Upload StepPublisher::upload_edge(const std::optional<ChainView>& view, StepSource& target,
                                                 const Manifest& manifest, const StoredStep* parent,
                                                 const StoredStep* from, const BaseBlocks& blocks,
                                                 const std::optional<Loan>& offered) {
  const Layout& layout = target.layout();
  auto attempt = std::make_unique<Attempt>(repository_, view ? view->chain().generation : 0, runtime_);
  EdgeBuilder builder(*attempt, manifest, layout, all_items(layout), from);
  if (offered) builder.borrow(*offered);
  builder.take_plain_hashes();
  const DigestTable& found = builder.encode(target, blocks, workers_);
  const StepContents* known = parent != nullptr ? &parent->contents : nullptr;
  const auto shared_layout = known != nullptr && !layout.has_segments() && *known->layout == layout
                                 ? known->layout
                                 : std::make_shared<const Layout>(found.with_plain_hashes(layout));
  StepContents contents =
      write_contents(*attempt, manifest, shared_layout, found.item_digests(layout), known);
  std::string mark = view ? "" : attempt->put_pending_mark();
  auto [record, edge] = builder.finish(contents);
  return {
      std::move(attempt),
      {std::move(contents), std::move(record), edge.loan ? std::optional(edge.loan->origin) : std::nullopt},
      builder.elements(),
      std::move(mark)};
}

// An origin that cannot be read is an error, and no reason for a plain anchor: that choice would be for good.
Published StepPublisher::publish_fork(StepSource& target, const Manifest& manifest, const LocalBase& base) {
  NewFork* fork = &new_fork_->value();
  const Loan offered = fork->open(target.layout());
  std::optional<Upload> uploaded;
  if (!offered.blocks.empty()) {
    const StoredStep* from = fork->step();
    const std::shared_ptr<Checkpoint> local =
        from != nullptr && base.open ? base.open(from->contents) : nullptr;
    // A local copy says nothing of what readers will find.
    if (local) check_origin_present(repository_, offered, runtime_);
    uploaded = upload_edge(std::nullopt, target, manifest, nullptr, from, {local.get()}, offered);
  }
  if (uploaded && is_worth_borrowing(uploaded->step.edge)) {
    fork->set_may_exist();
  } else {
    new_fork_->reset();
    notify(runtime_, NoticeKind::unused,
           fmt::format("step {} has too little in common with {}, so the run stands alone",
                       number_of(manifest.step), describe_origin(offered.origin)));
    if (!uploaded || uploaded->step.edge.borrows()) {
      if (uploaded) target.discard_packs();
      uploaded.reset();
      uploaded = upload_edge(std::nullopt, target, manifest, nullptr, nullptr, {});
    }
  }
  has_checked_origin_ = true;
  return commit(std::nullopt, target, *uploaded, {uploaded->step});
}

// Tries a delta from the local base, then a delta from the store, and then an anchor. Each try is an
// attempt of its own, which removes its objects if it fails.
StepPublisher::Upload StepPublisher::upload(const std::optional<ChainView>& view, StepSource& target,
                                            const Manifest& manifest, const StoredStep* parent,
                                            const LocalBase& base) {
  const auto upload_from = [&](const StoredStep* from, const BaseBlocks& blocks) {
    return upload_edge(view, target, manifest, parent, from, blocks);
  };
  if (parent == nullptr) return upload_from(nullptr, {});
  bool base_is_refused = false;
  try {
    try {
      if (const std::shared_ptr<Checkpoint> local = base.open ? base.open(parent->contents) : nullptr)
        return upload_from(parent, {local.get()});
    } catch (const Error& error) {
      base_is_refused = base.must_fit && can_replace(Supplier::local_base, error);
      target.check_unchanged();
      const std::string number = std::to_string(number_of(parent->record.step));
      if (base_is_refused) throw error.with_more_hints({{Advice::give_base, number}});
      fall_back(Supplier::local_base, error, runtime_,
                fmt::format("reading step {} from the store instead", number));
    }
    PathSearch paths(view.value(), runtime_);
    return paths.retry(
        [&] { return upload_from(parent, {.path = paths.plan({parent->record.serial}).hops}); });
  } catch (const Error& error) {
    if (base_is_refused || is_overtaken(view, error)) throw;
    throw_if_cancelled(runtime_);
    target.check_unchanged();
    notify(runtime_, NoticeKind::fallback,
           fmt::format("no delta could be stored for step {} ({}); trying an anchor",
                       number_of(manifest.step), error.what()));
  }
  return upload_from(nullptr, {});
}

}  // namespace pulsepack
