// One try at changing a store, which the specification calls an attempt. It names the new objects, and
// removes them if it fails.
#pragma once

#include <mutex>

#include "format/chain.h"
#include "pulsepack/store.h"

namespace pulsepack {

// Thread-safe. A transaction leads to at most one commit.
class Transaction {
 public:
  // `generation` is that of the chain that the transaction starts from, or 0 if there is none.
  Transaction(Store& store, std::uint64_t generation, const Runtime& runtime);
  Transaction(const Transaction&) = delete;
  // Removes what was written, unless a chain may name it.
  ~Transaction();

  Store& store() const { return store_; }
  const AttemptId& id() const { return id_; }
  std::uint64_t generation() const { return generation_; }

  // A key that was never used: FOLDER/GENERATION-ATTEMPT-NUMBER.SUFFIX.
  std::string new_key(std::string_view folder, std::string_view suffix);
  void put(const std::string& key, ByteView object);
  ObjectRef put_new(std::string_view folder, std::string_view suffix, ByteView object);

  // Set this before writing a chain that names the objects. Clear it only if that write is known to have
  // failed.
  void set_may_be_referenced(bool value) { may_be_referenced_ = value; }

  // roll_back_to() removes the objects that were put after a savepoint.
  std::size_t savepoint() const { return written_.size(); }
  void roll_back_to(std::size_t savepoint);

  // From now on, objects go to `sink` and not to the store. It is called from many threads.
  void start_dry_run(std::function<void(ByteView)> sink) { dry_run_sink_ = std::move(sink); }
  bool is_dry_run() const { return dry_run_sink_ != nullptr; }

  // Until upload_spool(), objects go to a scratch file, so that a slow link does not hold up the encoder.
  void start_spooling(const Runtime& runtime);
  void upload_spool(const Runtime& runtime);

 private:
  struct Spool;

  Store& store_;
  AttemptId id_;
  std::uint64_t generation_;
  std::mutex mutex_;
  std::uint64_t key_count_ = 0;
  std::vector<std::string> written_;
  bool may_be_referenced_ = false;
  std::function<void(ByteView)> dry_run_sink_;
  std::unique_ptr<Spool> spool_;
};

// True for exactly the keys that a Transaction makes, and for their temporary files in a directory store.
bool is_transaction_key(std::string_view key);

}  // namespace pulsepack
