#include "pulsepack/copy.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "chain/chain_reader.h"
#include "chain/chain_writer.h"
#include "chain/lost_chain.h"
#include "chain/mirror_settings.h"
#include "chain/spare_chain.h"
#include "chain/stand_in.h"
#include "chain/stored_chain.h"
#include "copy/fast_forward.h"
#include "format/limits.h"
#include "pulsepack/advice.h"
#include "repository/parallel.h"
#include "repository/reachable.h"

namespace pulsepack {
namespace {

using CopiedKeys = std::unordered_set<std::string>;

// A manifest, an edge's root or a chain page.
struct CopyRoot {
  ObjectRef ref;
  ObjectKind kind{};
  std::uint64_t total_size = 0;
};

std::vector<CopyRoot> roots_of(const ReadableRecords& found) {
  std::vector<CopyRoot> roots;
  for (const StepRecord& record : found.records) {
    roots.push_back({record.manifest, ObjectKind::manifest, record.manifest.size});
    for (const EdgeRecord& edge : record.edges) roots.push_back({edge.root, kind_of(edge), edge.total_size});
  }
  for (const ChainPageRef& ref : found.pages)
    roots.push_back({ref.page, ObjectKind::chain_page, ref.page.size});
  return roots;
}

// The records of `earlier` that `current` lacks, and with `by_files` those that it has fewer files of.
std::vector<StepRecord> records_beyond(const ReadableRecords& earlier, const ReadableRecords& current,
                                       bool by_files) {
  std::map<Digest, const StepRecord*> kept;
  for (const StepRecord& record : current.records) kept[record.manifest.sha256] = &record;
  std::vector<StepRecord> beyond = earlier.records;
  std::erase_if(beyond, [&](const StepRecord& record) {
    const auto now = kept.find(record.manifest.sha256);
    return now != kept.end() && !(by_files && has_more_files(record, *now->second));
  });
  return beyond;
}

// The head, the steps from `lowest` on, and all that those build on.
ReadableRecords records_needed_from(Step lowest, const ReadableRecords& all) {
  ReadableRecords needed{.pages = all.pages};
  std::set<Serial> bases{all.records.back().serial};
  for (auto record = all.records.rbegin(); record != all.records.rend(); ++record) {
    if (record->step < lowest && !bases.contains(record->serial)) continue;
    needed.records.push_back(*record);
    if (record->has_anchor()) continue;
    for (const EdgeRecord& edge : record->edges) bases.insert(edge.base);
  }
  return needed;
}

// The objects that the root names, and last itself.
std::vector<NamedObject> objects_under(const CopyRoot& root, ByteView bytes) {
  return with_error_context(root.ref.key, [&]() -> std::vector<NamedObject> {
    if (root.kind == ObjectKind::chain_page) return {named_object(root.ref, root.kind)};
    if (root.kind == ObjectKind::manifest) return objects_of_manifest(root.ref, decode_manifest(bytes));
    return objects_of_edge({.root = root.ref}, decode_edge(bytes, root.kind));
  });
}

// Visits the records of each chain that the mirror keeps. False if one of those chains cannot be read.
bool visit_kept_records(const ChainView& current, const std::function<void(const ReadableRecords&)>& visit) {
  bool has_read_all = true;
  const auto read = [&](const std::string&, const ChainView& kept) {
    visit(readable_records(kept));
    return false;
  };
  search_kept_chains(current, std::nullopt, read, [&](const Error&) { has_read_all = false; });
  return has_read_all;
}

class StoreCopier {
 public:
  StoreCopier(const Repository& source, const Repository& destination, const CopyOptions& options,
              const Runtime& runtime)
      : source_(source),
        destination_(destination),
        options_(options),
        runtime_(runtime),
        transfers_(std::min(std::max(source.parallelism(), destination.parallelism()), kMostTransfers)) {}

  // Empty if another copy changed the destination's chain meanwhile.
  std::optional<Copied> try_copy() {
    const StoredChain before = StoredChain::load(destination_, std::nullopt);
    if (!before.is_absent() && !before.view) {
      fail(ErrorClass::corrupt, {Advice::repair_from_mirror}, "the chain at {} is damaged",
           destination_.location());
    }
    if (before.is_absent()) destination_.check_fit_for_new_run();
    const ChainView* old = before.view ? &*before.view : nullptr;
    list_destination();
    std::optional<ChainView> view;
    ReadableRecords records;
    ReadableRecords old_records;
    ChainReader(source_, {options_.trust}).with_chain([&](const ChainView& current) {
      view = current;
      if (old != nullptr) check_continues(*old, current);
      check_write_features(current);
      adopt_run_settings(destination_, &current.chain());
      records = records_of_source(current, old);
      if (old != nullptr) {
        old_records = readable_records(*old, &current);
        check_recovery_saw_all(*old, current, records_beyond(old_records, records, /*by_files=*/false),
                               options_.delete_dropped);
      }
      if (old == nullptr || old->hash() != current.hash())
        check_preconditions_work(destination_, options_.single_writer);
      if (old == nullptr) start_mirror(current, records);
      keep_mirror_settings(destination_);
      copy_objects(records, old_records);
      // A stand-in that no earlier copy has vouched for may be a leftover of anything.
      const bool is_vouched_for = old != nullptr && old->chain().origin;
      hold_borrowed(current, records, is_vouched_for ? StandInCheck::size : StandInCheck::bytes);
      if (options_.delete_dropped) verify_what_stays(current, records, old_records);
    });
    const std::optional<std::string> spare = copy_spare(*view);
    if (old == nullptr || old->hash() != view->hash()) {
      if (!options_.delete_dropped &&
          (!old_records.lost.empty() || !records_beyond(old_records, records, /*by_files=*/true).empty())) {
        keep_chain(before.view.value());
        has_kept_chain_ = true;
      }
      if (!before.replace_with(destination_, view->object().bytes)) return std::nullopt;
      note_written(view->object().bytes.size());
    }
    tidy_up(spare, old == nullptr);
    const ChainView mirrored(destination_, view->object(), std::nullopt);
    if (!options_.delete_dropped) mend_kept_steps(mirrored);
    Copied copied{view->head().step, view->chain().generation, written_objects_ == 0, written_objects_,
                  written_size_};
    copied.mended_objects = mended_objects_;
    if (options_.delete_dropped) delete_dropped(mirrored, records, old_records, copied);
    return copied;
  }

 private:
  enum class Check { size, bytes };

  static constexpr unsigned kMostTransfers = 16;
  static constexpr std::size_t kRootsInBatch = 256;

  void list_destination() {
    listing_ = destination_.list_if_allowed();
    sizes_.clear();
    if (!listing_) return;
    for (const ListedObject& object : *listing_) sizes_.emplace(object.key, object.size);
  }

  // Pages never change, so those that the destination has are read there.
  ReadableRecords records_of_source(const ChainView& current, const ChainView* old) {
    ReadableRecords records = old != nullptr
                                  ? readable_records({destination_, current.object(), std::nullopt}, &current)
                                  : readable_records(current);
    if (records.lost.empty()) return records;
    current.all_records();  // throws the page's own error
    fail(ErrorClass::unavailable, "a page of the chain at {} could not be read", source_.location());
  }

  void start_mirror(const ChainView& current, const ReadableRecords& records) {
    if (std::exchange(has_started_, true)) return;
    std::set<std::string> manifests;
    for (const StepRecord& record : records.records) manifests.insert(record.manifest.key);
    if (listing_) check_no_chain_was_lost(destination_, *listing_, manifests, current.chain().generation);
    destination_.put(kFirstCopyKey, {});
  }

  // Checks the roots that the destination's chain names first, because new roots share objects with them.
  void copy_objects(const ReadableRecords& records, const ReadableRecords& old_records) {
    CopiedKeys named;
    for (const CopyRoot& root : roots_of(old_records)) named.insert(root.ref.key);
    std::vector<CopyRoot> old_roots;
    std::vector<CopyRoot> new_roots;
    std::uint64_t total_size = 0;
    for (const CopyRoot& root : roots_of(records)) {
      if (done_.contains(root.ref.key)) continue;
      (named.contains(root.ref.key) ? old_roots : new_roots).push_back(root);
      if (!named.contains(root.ref.key)) total_size += root.total_size;
    }
    copy_roots(old_roots, nullptr);
    ProgressMeter meter(runtime_, "copying", total_size);
    copy_roots(new_roots, &meter);
  }

  void hold_borrowed(const ChainView& current, const ReadableRecords& records, StandInCheck check) {
    const StandInWork work = update_stand_in(current, records.records, destination_, check, runtime_);
    written_objects_ += work.objects;
    written_size_ += work.size;
  }

  // As in a prune, nothing is deleted until every byte that the remaining steps now depend on is verified.
  void verify_what_stays(const ChainView& current, const ReadableRecords& records,
                         const ReadableRecords& old_records) {
    CopiedKeys staying;
    for (const CopyRoot& root : roots_of(records)) staying.insert(root.ref.key);
    std::optional<Step> lowest;
    const auto note_losses = [&](const ReadableRecords& earlier) {
      if (!earlier.lost.empty()) lowest = Step{0};
      for (const StepRecord& record : earlier.records) {
        const auto stays = [&](const EdgeRecord& edge) { return staying.contains(edge.root.key); };
        if (!std::ranges::all_of(record.edges, stays))
          lowest = std::min(lowest.value_or(record.step), record.step);
      }
    };
    note_losses(old_records);
    if (!visit_kept_records({destination_, current.object(), std::nullopt}, note_losses)) lowest = Step{0};
    if (!lowest) return;
    hold_borrowed(current, records, StandInCheck::bytes);
    try {
      copy_roots(roots_of(records_needed_from(*lowest, records)), nullptr, Check::bytes);
    } catch (const Error& error) {
      if (!error.allows(Recovery::rewrite)) throw;
      fail_because(error, {Advice::verify_and_repair},
                   "{}; neither store has it intact, so nothing was deleted", error.what());
    }
  }

  // A mirror is current only if it also has all that its kept chains name.
  void mend_kept_steps(const ChainView& mirrored) {
    const auto fail_lost = [&](const Error& error) {
      // A concurrent copy that deletes removes the kept chains before their objects, so this is no damage.
      if (list_kept_chains(destination_).empty()) return;
      fail_because(error, {Advice::repair_from_mirror, Advice::drop_kept_steps},
                   "{} has the source's steps, but those that only it keeps need what neither store has: {}",
                   destination_.location(), error.what());
    };
    const auto mend = [&](const std::string&, const ChainView& kept) {
      try {
        const ReadableRecords found = readable_records(kept);
        if (!found.lost.empty()) kept.all_records();  // throws the page's own error
        std::vector<CopyRoot> roots = roots_of(found);
        std::erase_if(roots, [&](const CopyRoot& root) { return done_.contains(root.ref.key); });
        copy_roots(roots, nullptr);
        hold_borrowed(kept, found, StandInCheck::size);
      } catch (const Error& error) {
        if (!error.allows(Recovery::rewrite)) throw;
        fail_lost(error);
      }
      return false;
    };
    // Save a request if the listing shows no kept chain.
    if (listing_ && !has_kept_chain_ &&
        std::ranges::none_of(*listing_, is_kept_chain_key, &ListedObject::key))
      return;
    search_kept_chains(mirrored, std::nullopt, mend, fail_lost);
  }

  // Copies the roots and all that they name. A null `meter` means that the destination's chain names them
  // already, so only the objects that it has lost are written.
  void copy_roots(std::span<const CopyRoot> roots, ProgressMeter* meter, Check check = Check::size) {
    for (std::size_t first = 0; first < roots.size(); first += kRootsInBatch)
      copy_batch(roots.subspan(first, std::min(roots.size() - first, kRootsInBatch)), meter, check);
  }

  // New roots are small, and are written even if they are there. In a directory that also makes the names of
  // a killed copy's objects durable.
  void copy_batch(std::span<const CopyRoot> roots, ProgressMeter* meter, Check check) {
    const bool are_named = meter == nullptr;
    const std::uint64_t written_before = written_objects_;
    std::mutex mutex;
    const CopiedKeys& settled = check == Check::bytes ? verified_ : done_;
    std::map<std::string, NamedObject> below;
    for_each_in_parallel(transfers_, roots, runtime_, [&](const CopyRoot& root) {
      Bytes bytes;
      const bool is_there = are_named && is_readable([&] { bytes = destination_.fetch_object(root.ref); });
      if (!is_there) bytes = source_.fetch_object(root.ref);
      std::vector<NamedObject> objects = objects_under(root, bytes);
      objects.pop_back();
      if (!is_there) write(root.ref.key, bytes);
      if (!are_named) meter->advance(bytes.size());
      const std::scoped_lock lock(mutex);
      for (const NamedObject& object : objects) {
        if (!settled.contains(object.key)) below.emplace(object.key, object);
      }
    });
    std::vector<const NamedObject*> objects;
    objects.reserve(below.size());
    for (const auto& [key, object] : below) objects.push_back(&object);
    for_each_in_parallel(transfers_, objects, runtime_, [&](const NamedObject* object) {
      const bool needs_bytes = !are_named || check == Check::bytes || !has_its_size(*object);
      if (needs_bytes) copy_unless_there(*object, are_named);
      if (!are_named && (object->pack || object->kind == ObjectKind::pack_index))
        meter->advance(object->size);
      const std::scoped_lock lock(mutex);
      done_.insert(object->key);
      if (needs_bytes) verified_.insert(object->key);
    });
    for (const CopyRoot& root : roots) done_.insert(root.ref.key);
    if (are_named) mended_objects_ += written_objects_ - written_before;
  }

  bool has_its_size(const NamedObject& object) {
    if (listing_) return sizes_.contains(object.key) && sizes_.at(object.key) == object.size;
    std::optional<std::uint64_t> size;
    is_readable([&] { size = destination_.size_of(object.key); });
    return size == object.size;
  }

  // Gives the destination the source's spare of the chain, and returns its key. If the spare cannot be read,
  // a copy of the chain is stored as the spare.
  std::optional<std::string> copy_spare(const ChainView& view) {
    const auto pages = source_.list_if_allowed({kPageFolder});
    std::optional<std::string> key;
    for (const ListedObject& object : pages.value_or(std::vector<ListedObject>())) {
      const auto rank = [](const std::string& one) {
        return std::pair(generation_of_spare(one), is_spare_key(one));
      };
      if ((is_spare_key(object.key) || is_draft_key(object.key)) && (!key || rank(object.key) > rank(*key)))
        key = object.key;
    }
    if (pages && !key) return std::nullopt;
    if (key && is_spare_key(*key) && generation_of_spare(*key) <= view.chain().generation) {
      if (sizes_.contains(*key)) return key;
      Bytes bytes;
      if (is_readable([&] {
            bytes = ChainView(source_, source_.get(*key, limits::kChainSize), std::nullopt).object().bytes;
          })) {
        write(*key, bytes);
        return key;
      }
    }
    return sizes_.contains(spare_key(view.chain())) ? spare_key(view.chain()) : put_spare(destination_, view);
  }

  void tidy_up(const std::optional<std::string>& spare, bool is_first_copy) {
    const auto mark = sizes_.find(kFirstCopyKey);
    if (is_first_copy || (mark != sizes_.end() && is_pending_mark(mark->first, mark->second)))
      unmark_first_publish(destination_, kFirstCopyKey);
    // A copier need not have the right to delete, and older spares are harmless.
    if (spare && listing_) is_readable([&] { remove_older_spares(destination_, *spare, *listing_); });
  }

  // An object that no chain of the destination names may be a partial copy, so its bytes are checked.
  void copy_unless_there(const NamedObject& object, bool is_named) {
    std::optional<PackIndex> index;
    if (object.pack) index = source_.fetch_pack_index(*object.pack, object.edge_key);
    const auto fetch_from = [&](const Repository& repository) {
      return index ? repository.fetch_pack(*object.pack, *index) : fetch_checked(repository, object);
    };
    const bool may_be_there = !listing_ || sizes_.contains(object.key) || is_named;
    if (!may_be_there || !is_readable([&] { fetch_from(destination_); }))
      write(object.key, fetch_from(source_));
  }

  void write(const std::string& key, ByteView bytes) {
    destination_.put(key, bytes);
    note_written(bytes.size());
  }

  void note_written(std::uint64_t size) {
    ++written_objects_;
    written_size_ += size;
  }

  CopiedKeys keys_under(const std::vector<CopyRoot>& roots, bool skip_unreadable) {
    std::mutex mutex;
    CopiedKeys keys;
    for_each_in_parallel(transfers_, roots, runtime_, [&](const CopyRoot& root) {
      std::vector<NamedObject> objects;
      const auto read = [&] { objects = objects_under(root, destination_.fetch_object(root.ref)); };
      if (skip_unreadable) {
        is_readable(read);
      } else {
        read();
      }
      const std::scoped_lock lock(mutex);
      for (const NamedObject& object : objects) keys.insert(object.key);
    });
    return keys;
  }

  // An unnamed object may belong to a concurrent copy of a later chain. So it is deleted only if the source
  // no longer has it either.
  void delete_dropped(const ChainView& current, const ReadableRecords& records,
                      const ReadableRecords& old_records, Copied& copied) {
    CopiedKeys named = keys_under(roots_of(records), false);
    if (const std::optional<StandIn> stand_in =
            current.chain().origin ? fetch_stand_in(destination_) : std::nullopt) {
      for (const NamedObject& object : stand_in->objects()) named.insert(object.key);
    }
    std::map<std::string, CopyRoot> dropped_roots;
    std::map<Digest, Step> dropped_steps;
    const auto note_dropped = [&](const ReadableRecords& earlier) {
      for (const CopyRoot& root : roots_of(earlier)) {
        if (!named.contains(root.ref.key)) dropped_roots.emplace(root.ref.key, root);
      }
      for (const StepRecord& record : earlier.records) {
        if (!named.contains(record.manifest.key)) dropped_steps[record.manifest.sha256] = record.step;
      }
    };
    note_dropped(old_records);
    visit_kept_records(current, note_dropped);
    std::vector<CopyRoot> roots;
    for (const auto& [key, root] : dropped_roots) roots.push_back(root);
    const CopiedKeys named_before = keys_under(roots, true);
    for (const auto& [hash, step] : dropped_steps) copied.deleted_steps.push_back(step);
    std::ranges::sort(copied.deleted_steps);

    // Delete the kept chains before their objects, so that a kill leaves none that is incomplete. Start with
    // the newest, because readers that cannot list stop at the first missing number.
    const std::vector<std::string> kept_chains = list_kept_chains(destination_);
    for (auto key = kept_chains.rbegin(); key != kept_chains.rend(); ++key) destination_.remove(*key);
    std::vector<ListedObject> unnamed;
    for (const ListedObject& object : destination_.list("")) {
      // Its packs are among the unnamed objects.
      if (object.key == kStandInKey && !current.chain().origin) destination_.remove(kStandInKey);
      const std::optional<std::uint64_t> generation = generation_of_key(object.key);
      if (generation && *generation < current.chain().generation && !named.contains(object.key) &&
          !is_spare_key(object.key))
        unnamed.push_back(object);
    }
    std::mutex mutex;
    for_each_in_parallel(transfers_, unnamed, runtime_, [&](const ListedObject& object) {
      bool is_dropped = named_before.contains(object.key);
      if (!is_dropped) is_readable([&] { is_dropped = !source_.size_of(object.key); });
      if (!is_dropped) return;
      destination_.remove(object.key);
      const std::scoped_lock lock(mutex);
      ++copied.deleted_objects;
      copied.deleted_size += object.size;
    });
  }

  Repository source_;
  Repository destination_;
  const CopyOptions& options_;
  const Runtime& runtime_;
  ThreadPool transfers_;
  CopiedKeys done_;  // objects that are in the destination, with all that they name
  std::optional<std::vector<ListedObject>> listing_;      // of the destination, if it can be listed
  std::unordered_map<std::string, std::uint64_t> sizes_;  // in that listing
  bool has_started_ = false;
  bool has_kept_chain_ = false;
  CopiedKeys verified_;  // of `done_`, those whose bytes were read or written
  std::uint64_t mended_objects_ = 0;
  std::atomic<std::uint64_t> written_objects_ = 0;
  std::atomic<std::uint64_t> written_size_ = 0;
};

}  // namespace

Copied copy_store(Store& source, Store& destination, const CopyOptions& options, const Runtime& runtime) {
  constexpr int kMostTries = 16;
  StoreCopier copier(Repository(source, runtime), Repository(destination, runtime), options, runtime);
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (const std::optional<Copied> copied = copier.try_copy()) return *copied;
  }
  fail(ErrorClass::conflict, "others changed the chain at {} {} times in a row; try again",
       destination.location(), kMostTries);
}

}  // namespace pulsepack
