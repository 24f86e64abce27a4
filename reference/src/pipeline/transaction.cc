#include "pipeline/transaction.h"

#include <regex>

#include <fmt/core.h>

#include "base/file.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/thread_pool.h"

namespace pulsepack {

struct Transaction::Spool {
  File file;
  std::uint64_t size = 0;
  std::vector<std::pair<std::string, ByteRange>> objects;
};

Transaction::Transaction(Store& store, std::uint64_t generation, const Runtime& runtime)
    : store_(store), generation_(generation) {
  fill_random(runtime, id_.bytes);
}

Transaction::~Transaction() {
  if (may_be_referenced_) return;
  try {
    roll_back_to(0);
  } catch (const std::exception&) {
    // The store is in trouble already. What is left is harmless, and `prune --orphans` sweeps it.
  }
}

void Transaction::roll_back_to(std::size_t savepoint) {
  for (const std::string& key : std::span(written_).subspan(savepoint)) store_.remove(key);
  written_.resize(savepoint);
}

std::string Transaction::new_key(std::string_view folder, std::string_view suffix) {
  const std::scoped_lock lock(mutex_);
  return fmt::format("{}/{:08}-{}-{}.{}", folder, generation_, to_hex(ByteView(id_.bytes).first(8)),
                     key_count_++, suffix);
}

void Transaction::put(const std::string& key, ByteView object) {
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
  store_.put(key, object);
}

ObjectRef Transaction::put_new(std::string_view folder, std::string_view suffix, ByteView object) {
  ObjectRef ref{new_key(folder, suffix), object.size(), sha256(object)};
  put(ref.key, object);
  return ref;
}

void Transaction::start_spooling(const Runtime& runtime) {
  spool_ = std::make_unique<Spool>(Spool{File::scratch(scratch_dir(runtime))});
}

void Transaction::upload_spool(const Runtime& runtime) {
  const std::unique_ptr<Spool> spool = std::move(spool_);
  // Two connections, so that the deltas of later steps get most of the link.
  ThreadPool(std::min(2U, store_.parallelism()))
      .for_each(spool->objects.size(), [&](unsigned, std::uint64_t i) {
        throw_if_cancelled(runtime);
        const auto& [key, range] = spool->objects[i];
        Bytes object(range.size);
        spool->file.read_at(range.offset, object);
        put(key, object);
      });
}

bool is_transaction_key(std::string_view key) {
  static const std::regex form(
      R"([a-z]+/\d{8,}-[0-9a-f]{16}-\d+(\.step\d+)?)"
      R"(\.(manifest|files|tensors|digests|anchor|delta|pack|index|page|pending)(\.[0-9a-f]{12}\.tmp)?)");
  return generation_of_key(key) && std::regex_match(key.begin(), key.end(), form);
}

}  // namespace pulsepack
