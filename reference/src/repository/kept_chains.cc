#include "repository/kept_chains.h"

#include <algorithm>

#include "base/error_policy.h"
#include "base/fail.h"
#include "format/limits.h"
#include "pulsepack/advice.h"
#include "repository/parallel.h"
#include "repository/reachable.h"

namespace pulsepack {
namespace {

// A server that answers every request cannot keep a reader asking for ever.
constexpr std::uint64_t kMostProbedChains = 65'536;

std::optional<ChainView> load_kept_chain(const Repository& repository, const std::string& key) {
  VersionedObject object = repository.get(key, limits::kChainSize);
  if (object.state == VersionedObject::State::absent) return std::nullopt;
  try {
    return ChainView(repository, std::move(object), std::nullopt);
  } catch (const Error& error) {
    // The error blames the current chain, as the two have one parser.
    throw blamed_on(key, error.with_origin(ErrorOrigin::other));
  }
}

bool starts_like_a_chain(const Repository& repository, const std::string& key) {
  Bytes header;
  try {
    repository.get_range(key, {0, kHeaderSize},
                         [&](ByteView piece) { header.insert(header.end(), piece.begin(), piece.end()); });
  } catch (const Error& error) {
    if (!can_replace(Supplier::store, error)) throw;
    return false;
  }
  return has_magic(header) && kind_of(header) == ObjectKind::chain;
}

bool is_absent_step(const Error& error) {
  return error.error_class() == ErrorClass::not_found || error.error_class() == ErrorClass::pruned;
}

}  // namespace

std::vector<std::string> list_kept_chains(const Repository& repository) {
  std::vector<std::string> keys;
  if (const auto pages = repository.list_if_allowed({kPageFolder})) {
    for (const ListedObject& object : *pages) {
      if (is_kept_chain_key(object.key)) keys.push_back(object.key);
    }
    std::ranges::sort(keys);
    return keys;
  }
  while (keys.size() < kMostProbedChains && starts_like_a_chain(repository, kept_chain_key(keys.size() + 1)))
    keys.push_back(kept_chain_key(keys.size() + 1));
  return keys;
}

void keep_chain(const ChainView& view) {
  constexpr std::uint64_t kMostRivals = 64;
  const Repository& repository = view.repository();
  const std::vector<std::string> keys = list_kept_chains(repository);
  const auto holds_it = [&](const std::string& key) {
    return repository.get(key, limits::kChainSize).bytes == view.object().bytes;
  };
  if (!keys.empty() && holds_it(keys.back())) return;
  for (std::uint64_t number = keys.size() + 1; number <= keys.size() + kMostRivals; ++number) {
    const std::string key = kept_chain_key(number);
    if (std::ranges::binary_search(keys, key)) continue;
    if (repository.compare_and_swap(key, view.object().bytes, std::nullopt) || holds_it(key)) return;
  }
  fail(ErrorClass::conflict, "{} refuses to keep its earlier chain; run the command again",
       repository.location());
}

void search_kept_chains(const ChainView& current, const std::optional<PublicKey>& trust,
                        const std::function<bool(const std::string& key, const ChainView&)>& visit,
                        const std::function<void(const Error&)>& on_refused) {
  // A key that was rotated out may have leaked, so its signature is not enough for those who trust a later
  // one. A trusted chain does authenticate the earlier chains whose hashes it holds.
  std::set<Digest> authentic;
  const auto note_predecessors = [&](const ChainView& view) {
    for (const Commit& commit : view.chain().commits) authentic.insert(commit.previous);
  };
  note_predecessors(current);
  const std::vector<std::string> keys = list_kept_chains(current.repository());
  for (auto key = keys.rbegin(); key != keys.rend(); ++key) {
    std::optional<ChainView> kept;
    try {
      kept = load_kept_chain(current.repository(), *key);
    } catch (const Error& error) {
      if (!can_replace(Supplier::store, error) && error.error_class() != ErrorClass::untrusted) throw;
      on_refused(error);
    }
    if (!kept) continue;
    if (kept->identity().run != current.identity().run) {
      on_refused({ErrorClass::malformed, *key + ": it is a chain of another run", *key});
    } else if (trust && !kept->identity().has_key(*trust) && !authentic.contains(kept->hash())) {
      on_refused({ErrorClass::untrusted,
                  *key +
                      ": this earlier chain is not signed by the trusted key; if the key was rotated since, "
                      "trust the one before it",
                  *key});
    } else {
      note_predecessors(*kept);
      if (visit(*key, *kept)) return;
    }
  }
}

bool has_more_files(const StepRecord& one, const StepRecord& other) {
  return one.dropped_file_count() < other.dropped_file_count();
}

bool was_left_behind(const ChainView& current, const StepRecord& record) {
  return record.abandoned || record.step > current.head().step || current.find_live(record.step);
}

SelectedStep select_fullest(const ChainView& current, const StepSelector& selector,
                            const std::optional<PublicKey>& trust) {
  std::optional<SelectedStep> best;
  std::optional<Error> absence;
  try {
    best = {std::nullopt, current.select(selector)};
    if (best->record.dropped_files.empty()) return std::move(*best);
  } catch (const Error& error) {
    if (selector.tag || !is_absent_step(error)) throw;
    absence = error;
  }
  std::optional<Error> refusal;
  const auto look_in = [&](const std::string&, const ChainView& kept) {
    try {
      StepRecord record =
          kept.select(best ? StepSelector{.manifest = best->record.manifest.sha256} : selector);
      if (!best || has_more_files(record, best->record))
        best = {kept, std::move(record), absence.has_value()};
    } catch (const Error& error) {
      if (can_replace(Supplier::store, error)) {
        refusal = error;
      } else if (!is_absent_step(error)) {
        throw;
      }
    }
    return best && best->record.dropped_files.empty();
  };
  search_kept_chains(current, trust, look_in, [&](const Error& error) { refusal = error; });
  if (!best) throw Error(refusal ? *refusal : absence.value());
  return std::move(*best);
}

std::set<std::string> keys_in_kept_chains(const ChainView& current, const Runtime& runtime) {
  std::set<std::string> keys;
  std::vector<std::function<std::vector<NamedObject>()>> roots;
  const Repository& repository = current.repository();
  const auto gather = [&](const std::string&, const ChainView& kept) {
    const ReadableRecords found = readable_records(kept);
    for (const ChainPageRef& ref : found.pages) keys.insert(ref.page.key);
    for (const StepRecord& record : found.records) {
      if (keys.insert(record.manifest.key).second)
        roots.emplace_back(
            [&repository, ref = record.manifest] { return objects_of_manifest(repository, ref); });
      for (const EdgeRecord& edge : record.edges) {
        if (keys.insert(edge.root.key).second)
          roots.emplace_back([&repository, edge] { return objects_of_edge(repository, edge); });
      }
    }
    if (found.lost.empty()) return false;
    fail(ErrorClass::corrupt, "a page of an earlier chain that this mirror keeps is lost");
  };
  search_kept_chains(current, std::nullopt, gather, [](const Error& error) { throw error; });
  if (roots.empty()) return keys;
  std::mutex mutex;
  for_each_in_parallel(repository, roots, runtime, [&](const auto& list_objects) {
    const std::vector<NamedObject> objects = list_objects();
    const std::scoped_lock lock(mutex);
    for (const NamedObject& object : objects) keys.insert(object.key);
  });
  notify(runtime, NoticeKind::left_behind,
         "this mirror also keeps steps that its source has pruned, and their objects stay",
         {Advice::drop_kept_steps});
  return keys;
}

}  // namespace pulsepack
