// One try at a commit. It names the new objects, and removes them if it fails.
#pragma once

#include <atomic>
#include <mutex>

#include "repository/repository.h"

namespace pulsepack {

// Thread-safe. An attempt leads to at most one commit.
class Attempt {
 public:
  // `generation` is that of the chain that the attempt starts from, or 0 if there is none.
  Attempt(const Repository& repository, std::uint64_t generation, const Runtime& runtime);
  Attempt(const Attempt&) = delete;
  // Removes what was written, unless a chain may name it.
  ~Attempt();

  const Repository& repository() const { return repository_; }
  const AttemptId& id() const { return id_; }
  std::uint64_t generation() const { return generation_; }

  // A key that was never used.
  std::string new_key(const ObjectName& name) { return attempt_key(generation_, id_, key_count_++, name); }
  void put(const std::string& key, ByteView object);
  ObjectRef put_new(const ObjectName& name, ByteView object);
  // Marks a first publish as unfinished. Returns the mark's key.
  std::string put_pending_mark();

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

  Repository repository_;
  AttemptId id_;
  std::uint64_t generation_;
  std::mutex mutex_;
  std::atomic<std::uint64_t> key_count_ = 0;
  std::vector<std::string> written_;
  bool may_be_referenced_ = false;
  std::function<void(ByteView)> dry_run_sink_;
  std::unique_ptr<Spool> spool_;
};

}  // namespace pulsepack
