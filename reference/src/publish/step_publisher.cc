#include "publish/step_publisher.h"

#include "base/fail.h"
#include "base/text.h"
#include "format/limits.h"
#include "store/directory_store.h"

namespace pulsepack {
namespace {

void check_step_options(Step step, const StepOptions& options) {
  if (number_of(step) > limits::kNumber)
    fail(ErrorClass::limit, "the step {} is not below 2^63", number_of(step));
  check_metadata_size(options.metadata);
  for (const auto& [key, value] : options.metadata) {
    if (!is_utf8(key) || !is_utf8(value))
      fail(ErrorClass::usage, "the metadata entry {} is not UTF-8", quote(key));
  }
}

void abandon_from(Step step, const ChainView& view, ChainEdit& edit) {
  view.search([&](const StepRecord& record) {
    if (record.abandoned) return false;
    if (record.step < step) return true;
    edit.replaced[record.serial].emplace(record).abandoned = true;
    return false;
  });
}

ChainChange appending(const StepRecord& record, const ParentStep* parent) {
  return [&record, parent](const ChainView* current, ChainEdit& edit) {
    if (current != nullptr) {
      if (current->head().serial + 1 != record.serial) {
        fail(ErrorClass::conflict, "another writer published step {} first; step {} was not published",
             number_of(current->head().step), number_of(record.step));
      }
      if (parent != nullptr) {
        const std::optional<StepRecord> kept = current->find_serial(parent->record.serial);
        if (!kept || kept->dropped_files != parent->record.dropped_files) {
          fail(ErrorClass::conflict, "step {} was pruned meanwhile; publish again",
               number_of(parent->record.step));
        }
      }
      abandon_from(record.step, *current, edit);
    }
    if (record.has_anchor()) edit.chain.last_anchor_serial = record.serial;
    edit.appended.push_back(record);
  };
}

}  // namespace

StepPublisher::StepPublisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime)
    : store_(std::move(store)),
      options_(std::move(options)),
      runtime_(std::move(runtime)),
      workers_(runtime_),
      writer_(*store_, options_.writer, runtime_),
      pruner_(options_),
      anchors_(options_, runtime_) {}

void StepPublisher::finish() {
  anchors_.wait();
  pruner_.prune_if_due(writer_, workers_);
}

Published StepPublisher::publish(Checkpoint& target, const StepOptions& options, const BaseOffer& base) {
  LocalStepSource source(target, all_items(target.layout()), options_.encoding, workers_);
  return publish(source, options, base);
}

Published StepPublisher::publish(StepSource& target, const StepOptions& options, const BaseOffer& base) {
  const std::optional<ChainView> view = writer_.load_if_exists();
  if (!view) check_fit_for_new_store(*store_);
  const Step step = options.step.value_or(view ? Step{number_of(view->head().step) + 1} : Step{0});
  check_step_options(step, options);
  if (view && step <= view->head().step) {
    if (const std::optional<Published> same = find_published(*view, target, step)) return *same;
    if (!options.rewind) {
      fail(ErrorClass::conflict,
           "the store is at step {} and does not have this content as step {}; choose a higher --step, or "
           "pass --rewind to abandon the steps from {} on",
           number_of(view->head().step), number_of(step), number_of(step));
    }
  }
  try {
    return publish_after(view, target, step, options, base);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::conflict) throw;
    // The winner may have published the very same step, or may have been this writer, with its reply lost.
    if (const std::optional<Published> same = find_published(writer_.load(), target, step)) return *same;
    throw;
  }
}

std::optional<Published> StepPublisher::find_published(const ChainView& view, StepSource& target, Step step) {
  const std::optional<StepRecord> record = view.find_at_most(step);
  if (!record || record->step != step) return std::nullopt;
  Manifest manifest;
  try {
    manifest = fetch_manifest(*store_, view.identity().run, *record);
  } catch (const Error& error) {
    if (!may_be_pruned(error) || writer_.load().find_serial(record->serial)) throw;
    return std::nullopt;  // pruned since `view` was read
  }
  const Layout& layout = target.layout();
  if (manifest.size != layout.total_size()) return std::nullopt;
  const Digests digests = digests_of(layout, target.hash_items());
  if (digests != manifest.digests) return std::nullopt;
  return Published{step, record->manifest.sha256, digests, manifest.size, true};
}

Published StepPublisher::publish_after(const std::optional<ChainView>& view, StepSource& target, Step step,
                                       const StepOptions& options, const BaseOffer& base) {
  Manifest manifest{.step = step, .metadata = options.metadata, .published_at = unix_time(runtime_)};
  std::optional<StepRecord> parent_record;
  if (view) {
    manifest.run = view->identity().run;
    if (step > Step{0}) parent_record = view->find_at_most(Step{number_of(step) - 1});
  } else {
    fill_random(runtime_, manifest.run.bytes);
  }
  std::optional<ParentStep> known_parent;
  try {
    if (parent_record) {
      known_parent = {*parent_record, fetch_contents(*store_, manifest.run, *parent_record,
                                                     last_published_ ? &*last_published_ : nullptr)};
    }
  } catch (const Error& error) {
    if (!may_be_pruned(error) && error.error_class() != ErrorClass::corrupt) throw;
    notify(runtime_, fmt::format("{}; publishing step {} as an anchor", error.what(), number_of(step)));
  }
  const ParentStep* parent = known_parent ? &*known_parent : nullptr;

  Upload uploaded = upload(view, {target, manifest, parent, workers_}, base);
  const EdgeRecord& edge = uploaded.step.edge;
  const StepRecord record{view ? view->head().serial + 1 : 1, step, uploaded.step.contents.ref, {edge}};
  {
    const std::scoped_lock lock(anchors_.commit_mutex());
    writer_.commit(view, *uploaded.attempt, appending(record, parent), manifest.run);
  }
  const StepContents& contents = last_published_.emplace(std::move(uploaded.step.contents));

  Published published{step, contents.ref.sha256, contents.manifest.digests, contents.manifest.size};
  (edge.is_anchor() ? published.anchor_size : published.delta_size) = edge.total_size;
  const bool needs_anchor =
      !edge.is_anchor() && anchors_.is_due(view->chain().last_anchor_serial, edge.base, record.serial);
  pruner_.note_published(view ? &view->chain() : nullptr, record.serial);
  // On a slow link the moment between two background anchors is the only one without an upload.
  if (needs_anchor && options_.background_anchors) pruner_.prune_if_due(writer_, workers_);
  if (needs_anchor) published.anchor_size = anchors_.add_anchor(target, contents, record.serial, writer_);
  if (!anchors_.is_uploading()) pruner_.prune_if_due(writer_, workers_);
  return published;
}

// Tries the cheapest way first. Each try has keys of its own, and takes back its objects if it fails.
StepPublisher::Upload StepPublisher::upload(const std::optional<ChainView>& view, const StepUpload& job,
                                            const BaseOffer& base) {
  const auto with_attempt = [&](const std::function<UploadedStep(Attempt&)>& write) {
    auto attempt = std::make_unique<Attempt>(*store_, view ? view->chain().generation : 0, runtime_);
    UploadedStep step = write(*attempt);
    return Upload{std::move(attempt), std::move(step)};
  };
  const auto as_delta = [&] {
    try {
      if (const std::shared_ptr<Checkpoint> local = base.open ? base.open(job.parent->contents) : nullptr) {
        return with_attempt([&](Attempt& attempt) { return job.as_delta_from(*local, attempt); });
      }
    } catch (const Error& error) {
      if (base.must_fit || !error.object().empty()) throw;
      job.target.check_unchanged();
    }
    return with_attempt([&](Attempt& attempt) { return job.as_delta_from(*view, attempt); });
  };
  if (job.parent != nullptr) {
    try {
      return as_delta();
    } catch (const Error& error) {
      // Errors of the store name an object. The others are about the base, which the user vouched for.
      if (base.must_fit && error.object().empty()) throw;
      throw_if_cancelled(runtime_);
      job.target.check_unchanged();
      notify(runtime_, fmt::format("no delta could be stored for step {} ({}); trying an anchor",
                                   number_of(job.manifest.step), error.what()));
    }
  }
  return with_attempt([&](Attempt& attempt) { return job.as_anchor(attempt); });
}

}  // namespace pulsepack
