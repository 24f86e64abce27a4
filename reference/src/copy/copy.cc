#include "pulsepack/copy.h"

#include <atomic>
#include <unordered_set>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/thread_pool.h"
#include "chain/chain_reader.h"
#include "chain/chain_writer.h"
#include "chain/reachable.h"
#include "chain/stored_chain.h"
#include "pipeline/fetch.h"
#include "store/directory_store.h"

namespace pulsepack {
namespace {

using CopiedKeys = std::unordered_set<std::string>;

// A manifest, an edge's root or a chain page.
struct CopyRoot {
  ObjectRef ref;
  ObjectKind kind{};
  std::uint64_t total_size = 0;
};

// NOLINTNEXTLINE(misc-no-recursion): levels fall at each page, and are limited
void gather_roots(const ChainView& view, const RecordList& records, const CopiedKeys& skipped_pages,
                  std::vector<CopyRoot>& roots) {
  for (const ChainPageRef& ref : records.pages) {
    if (skipped_pages.contains(ref.page.key)) continue;
    gather_roots(view, *view.page(ref), skipped_pages, roots);
    roots.push_back({ref.page, ObjectKind::chain_page, ref.page.size});
  }
  for (const StepRecord& record : records.steps) {
    roots.push_back({record.manifest, ObjectKind::manifest, record.manifest.size});
    for (const EdgeRecord& edge : record.edges) roots.push_back({edge.root, kind_of(edge), edge.total_size});
  }
}

// The roots that `view` names, except those under a chain page that `other` has too.
std::vector<CopyRoot> roots_apart_from(const ChainView& view, const ChainView* other) {
  CopiedKeys shared_pages;
  if (other != nullptr) {
    for (const NamedObject& page : objects_of_pages(*other)) shared_pages.insert(page.key);
  }
  std::vector<CopyRoot> roots;
  gather_roots(view, view.chain().records, shared_pages, roots);
  return roots;
}

// The objects that the root names, and last itself.
std::vector<NamedObject> objects_under(const CopyRoot& root, ByteView bytes) {
  return with_error_context(root.ref.key, [&]() -> std::vector<NamedObject> {
    if (root.kind == ObjectKind::chain_page) return {named_object(root.ref, root.kind)};
    if (root.kind == ObjectKind::manifest) return objects_of_manifest(root.ref, decode_manifest(bytes));
    return objects_of_edge({.root = root.ref}, decode_edge(bytes, root.kind));
  });
}

class StoreCopier {
 public:
  StoreCopier(Store& source, Store& destination, const CopyOptions& options, const Runtime& runtime)
      : source_(source),
        destination_(destination),
        options_(options),
        runtime_(runtime),
        transfers_(std::min(std::max(source.parallelism(), destination.parallelism()), kMostTransfers)) {}

  // Empty if another copy changed the destination's chain meanwhile.
  std::optional<Copied> try_copy() {
    const StoredChain before = StoredChain::load(destination_, std::nullopt);
    if (!before.is_absent() && !before.view) {
      fail(ErrorClass::corrupt, "the chain at {} is damaged; mend it with `pulsepack repair --from`",
           destination_.location());
    }
    if (before.is_absent()) check_fit_for_new_store(destination_);
    const ChainView* old = before.view ? &*before.view : nullptr;
    std::optional<ChainView> view;
    ChainReader(source_, {options_.trust}).with_chain([&](const ChainView& current) {
      view = current;
      if (old != nullptr) check_continues(*old, current);
      check_write_features(current);
      if (old == nullptr || old->hash() != current.hash()) copy_objects(current, old);
    });
    Copied copied{view->head().step, view->chain().generation, old != nullptr && old->hash() == view->hash()};
    if (!copied.was_current) {
      if (!before.replace_with(destination_, view->object().bytes)) return std::nullopt;
      note_written(view->object().bytes.size());
    }
    copied.objects = written_objects_;
    copied.size = written_size_;
    if (options_.delete_dropped) delete_dropped({destination_, view->object(), std::nullopt}, old, copied);
    return copied;
  }

 private:
  static constexpr unsigned kMostTransfers = 16;
  static constexpr std::size_t kRootsInBatch = 256;

  void check_continues(const ChainView& old, const ChainView& current) const {
    try {
      if (compare_chains(remember(old), current) != Succession::older) return;
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::rollback && error.error_class() != ErrorClass::untrusted) throw;
      fail(error.error_class(), "{} is not an earlier state of {}: {}; copy to a new location",
           destination_.location(), source_.location(),
           old.identity().run != current.identity().run   ? "it holds another run"
           : error.error_class() == ErrorClass::untrusted ? "its key did not hand over to the source's"
                                                          : "each has commits that the other lacks");
    }
    fail(ErrorClass::rollback,
         "{} is at generation {}, and {} only at {}; a copy never goes back, so check the order of the two",
         destination_.location(), old.chain().generation, source_.location(), current.chain().generation);
  }

  void copy_objects(const ChainView& current, const ChainView* old) {
    check_preconditions_work(destination_, options_.single_writer);
    if (old != nullptr) {
      for (const CopyRoot& root : roots_apart_from(*old, &current)) done_.insert(root.ref.key);
    }
    std::vector<CopyRoot> roots = roots_apart_from(current, old);
    std::erase_if(roots, [&](const CopyRoot& root) { return done_.contains(root.ref.key); });
    std::uint64_t total_size = 0;
    for (const CopyRoot& root : roots) total_size += root.total_size;
    ProgressMeter meter(runtime_, "copying", total_size);
    for (std::span<const CopyRoot> rest = roots; !rest.empty();) {
      const std::size_t count = std::min(rest.size(), kRootsInBatch);
      copy_batch(rest.first(count), meter);
      rest = rest.subspan(count);
    }
  }

  // Roots are small, and are written even if they are there. In a directory that also makes the names of a
  // killed run's objects durable.
  void copy_batch(std::span<const CopyRoot> roots, ProgressMeter& meter) {
    std::mutex mutex;
    std::map<std::string, NamedObject> below;
    transfers_.for_each(roots.size(), [&](unsigned, std::uint64_t i) {
      const Bytes bytes = fetch_object(source_, roots[i].ref);
      std::vector<NamedObject> objects = objects_under(roots[i], bytes);
      objects.pop_back();
      write(roots[i].ref.key, bytes);
      meter.advance(bytes.size());
      const std::scoped_lock lock(mutex);
      for (const NamedObject& object : objects) {
        if (!done_.contains(object.key)) below.emplace(object.key, object);
      }
    });
    std::vector<const NamedObject*> objects;
    objects.reserve(below.size());
    for (const auto& [key, object] : below) objects.push_back(&object);
    transfers_.for_each(objects.size(), [&](unsigned, std::uint64_t i) {
      copy_unless_there(*objects[i]);
      const bool is_in_total = objects[i]->pack || objects[i]->kind == ObjectKind::pack_index;
      meter.advance(is_in_total ? objects[i]->size : 0);
      const std::scoped_lock lock(mutex);
      done_.insert(objects[i]->key);
    });
    for (const CopyRoot& root : roots) done_.insert(root.ref.key);
  }

  // An object that no chain of the destination names may be a partial copy, so its bytes are checked.
  void copy_unless_there(const NamedObject& object) {
    std::optional<PackIndex> index;
    if (object.pack) index = fetch_pack_index(source_, *object.pack, object.edge_key);
    const auto fetch_from = [&](Store& store) {
      return index ? fetch_pack(store, *object.pack, *index) : fetch_checked(store, object);
    };
    if (!is_readable([&] { fetch_from(destination_); })) write(object.key, fetch_from(source_));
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
    transfers_.for_each(roots.size(), [&](unsigned, std::uint64_t i) {
      throw_if_cancelled(runtime_);
      std::vector<NamedObject> objects;
      const auto read = [&] { objects = objects_under(roots[i], fetch_object(destination_, roots[i].ref)); };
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
  void delete_dropped(const ChainView& current, const ChainView* old, Copied& copied) {
    const CopiedKeys named = keys_under(roots_apart_from(current, nullptr), false);
    const CopiedKeys named_before =
        old != nullptr ? keys_under(roots_apart_from(*old, &current), true) : CopiedKeys();
    std::vector<ListedObject> unnamed;
    destination_.list("", [&](const ListedObject& object) {
      const std::optional<std::uint64_t> generation = generation_of_key(object.key);
      if (generation && *generation < current.chain().generation && !named.contains(object.key))
        unnamed.push_back(object);
    });
    std::mutex mutex;
    transfers_.for_each(unnamed.size(), [&](unsigned, std::uint64_t i) {
      throw_if_cancelled(runtime_);
      const ListedObject& object = unnamed[i];
      bool is_dropped = named_before.contains(object.key);
      if (!is_dropped) is_readable([&] { is_dropped = !source_.size_of(object.key); });
      if (!is_dropped) return;
      destination_.remove(object.key);
      const std::scoped_lock lock(mutex);
      ++copied.deleted_objects;
      copied.deleted_size += object.size;
    });
  }

  Store& source_;
  Store& destination_;
  const CopyOptions& options_;
  const Runtime& runtime_;
  ThreadPool transfers_;
  CopiedKeys done_;  // objects that are in the destination, with all that they name
  std::atomic<std::uint64_t> written_objects_ = 0;
  std::atomic<std::uint64_t> written_size_ = 0;
};

}  // namespace

Copied copy_store(Store& source, Store& destination, const CopyOptions& options, const Runtime& runtime) {
  constexpr int kMostTries = 16;
  StoreCopier copier(source, destination, options, runtime);
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (const std::optional<Copied> copied = copier.try_copy()) return *copied;
  }
  fail(ErrorClass::conflict, "others changed the chain at {} {} times in a row; run the command again",
       destination.location(), kMostTries);
}

}  // namespace pulsepack
