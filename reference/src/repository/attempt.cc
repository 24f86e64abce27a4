#include "repository/attempt.h"

#include "base/file.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/thread_pool.h"

namespace pulsepack {

struct Attempt::Spool {
  File file;
  std::uint64_t size = 0;
  std::vector<std::pair<std::string, ByteRange>> objects;
};

Attempt::Attempt(const Repository& repository, std::uint64_t generation, const Runtime& runtime)
    : repository_(repository), generation_(generation) {
  fill_random(runtime, id_.bytes);
}

Attempt::~Attempt() {
  if (may_be_referenced_) return;
  try {
    roll_back_to(0);
  } catch (const std::exception&) {
    // The store is in trouble already. What is left is harmless, and a sweep of orphans removes it.
  }
}

void Attempt::roll_back_to(std::size_t savepoint) {
  ThreadPool(repository_.parallelism()).for_each(written_.size() - savepoint, [&](unsigned, std::uint64_t i) {
    repository_.remove(written_[savepoint + i]);
  });
  written_.resize(savepoint);
}

void Attempt::put(const std::string& key, ByteView object) {
  if (is_dry_run()) return dry_run_sink_(object);
  std::unique_lock lock(mutex_);
  if (spool_) {
    spool_->file.write_at(spool_->size, object);
    spool_->objects.emplace_back(key, ByteRange{spool_->size, object.size()});
    spool_->size += object.size();
    return;
  }
  // Noted first, because a put that fails may have landed.
  written_.push_back(key);
  lock.unlock();
  repository_.put(key, object);
}

ObjectRef Attempt::put_new(const ObjectName& name, ByteView object) {
  ObjectRef ref{new_key(name), object.size(), sha256(object)};
  put(ref.key, object);
  return ref;
}

std::string Attempt::put_pending_mark() {
  std::string key = pending_key(generation_, id_, key_count_++);
  put(key, {});
  return key;
}

void Attempt::start_spooling(const Runtime& runtime) {
  spool_ = std::make_unique<Spool>(Spool{File::scratch(scratch_dir(runtime))});
}

void Attempt::upload_spool(const Runtime& runtime) {
  const std::unique_ptr<Spool> spool = std::move(spool_);
  // Two connections, so that the deltas of later steps get most of the link.
  ThreadPool(std::min(2U, repository_.parallelism()))
      .for_each(spool->objects.size(), [&](unsigned, std::uint64_t i) {
        throw_if_cancelled(runtime);
        const auto& [key, range] = spool->objects[i];
        Bytes object(range.size);
        spool->file.read_at(range.offset, object);
        put(key, object);
      });
}

}  // namespace pulsepack
