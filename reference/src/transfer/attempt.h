// One try at changing a store: it names the objects that it writes, and takes them back if it fails.
#pragma once

#include <mutex>

#include "format/chain.h"
#include "pulsepack/store.h"

namespace pulsepack {

// Thread-safe. An attempt leads to at most one commit.
class Attempt {
 public:
  // `generation` is that of the chain that the attempt starts from, or 0 if there is none.
  Attempt(Store& store, std::uint64_t generation, const Runtime& runtime);
  Attempt(const Attempt&) = delete;
  // Removes what was written, unless a chain may name it.
  ~Attempt();

  Store& store() const { return store_; }
  const AttemptId& id() const { return id_; }
  std::uint64_t generation() const { return generation_; }

  // A key that was never used: FOLDER/GENERATION-ATTEMPT-NUMBER.SUFFIX.
  std::string new_key(std::string_view folder, std::string_view suffix);
  void put(const std::string& key, ByteView object);
  ObjectRef put_new(std::string_view folder, std::string_view suffix, ByteView object);

  // Set before a chain that names the objects is written, and cleared only if that write is known to be lost.
  void set_may_be_referenced(bool value) { may_be_referenced_ = value; }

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
  std::unique_ptr<Spool> spool_;
};

}  // namespace pulsepack
