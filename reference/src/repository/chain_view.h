// One authenticated generation of a store's chain.
#pragma once

#include <map>

#include "base/process.h"
#include "format/chain.h"
#include "format/envelope.h"
#include "pulsepack/error.h"
#include "repository/repository.h"

namespace pulsepack {

using ChainPages = std::map<Digest, std::shared_ptr<const RecordList>>;  // by their hashes

// Fetches pages as they are needed, and several at once when it is asked for many. Copies share them.
// Thread-safe.
class ChainView {
 public:
  // `object` is a stored chain, or a copy of one.
  ChainView(const Repository& repository, VersionedObject object, const std::optional<PublicKey>& trust);
  static std::optional<ChainView> load_if_exists(const Repository& repository,
                                                 const std::optional<PublicKey>& trust);
  static ChainView load(const Repository& repository, const std::optional<PublicKey>& trust);

  // The same chain through Repository::with_cache().
  ChainView with_cache() const;

  const Repository& repository() const { return repository_; }
  const VersionedObject& object() const { return object_; }
  const Digest& hash() const { return hash_; }
  const RunIdentity& identity() const { return identity_; }
  const Chain& chain() const { return chain_; }
  const StepRecord& head() const { return chain_.records.steps.back(); }

  // Throws `not_found` or `pruned`, and `malformed` for a tag that has no record.
  StepRecord select(const StepSelector& selector) const;
  std::optional<StepRecord> find_serial(Serial serial) const;
  // A step that was seen under `serial`. It has a higher one if an older step was inserted since.
  std::optional<StepRecord> find_again(Serial serial, const Digest& manifest) const;
  // Throws `malformed` if an edge names a serial that is not kept.
  StepRecord base_of(const EdgeRecord& edge) const;
  // The latest step that is not abandoned and not above `step`.
  std::optional<StepRecord> find_at_most(Step step) const;
  // The step with this number that is not abandoned.
  std::optional<StepRecord> find_live(Step step) const;

  // Goes from the newest record to the oldest until `stop_at` returns true, and returns that record.
  // Skips the pages that `enter` refuses.
  std::optional<StepRecord> search(const std::function<bool(const StepRecord&)>& stop_at,
                                   const std::function<bool(const ChainPageRef&)>& enter = nullptr) const;
  // Oldest first.
  std::vector<StepRecord> all_records() const;
  // Fetches only the pages that `known` lacks, and leaves this chain's pages there for the next call.
  std::vector<StepRecord> all_records(ChainPages& known) const;

  std::shared_ptr<const RecordList> page(const ChainPageRef& ref) const;
  // Fetches these pages side by side. Damage is left for page() to report.
  void prefetch(std::span<const ChainPageRef> refs) const;

 private:
  struct PageCache;

  std::shared_ptr<const RecordList> cached_page(const ChainPageRef& ref) const;
  void read_ahead(std::span<const ChainPageRef> refs) const;
  void gather(const RecordList& records, const ChainPages& known, ChainPages& pages,
              std::vector<StepRecord>& found) const;
  std::optional<StepRecord> search_in(const RecordList& records,
                                      const std::function<bool(const StepRecord&)>& stop_at,
                                      const std::function<bool(const ChainPageRef&)>& enter) const;

  Repository repository_;
  VersionedObject object_;
  Digest hash_;
  RunIdentity identity_;
  Chain chain_;
  std::shared_ptr<PerProcess<PageCache>> cache_;
};

[[noreturn]] void fail_no_chain(const Repository& repository);
[[noreturn]] void fail_dangling_tag(const std::string& name, Serial serial);

}  // namespace pulsepack
