#include "pull/pull_folder.h"

#include <algorithm>
#include <thread>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "repository/repository.h"
#include "store/memory_store.h"

namespace pulsepack {
namespace {

void make_own_directory(const fs::path& path) {
  const fs::file_type type = type_at(path);
  if (type != fs::file_type::not_found && type != fs::file_type::directory) {
    fail(ErrorClass::usage, "{} is a link or a file where pull keeps a directory of its own; remove it",
         quote(path.native()));
  }
  make_directories(path);
}

FileLock lock_against_pulls(const fs::path& directory) {
  make_own_directory(state_folder_of(directory));
  FileLock lock(File::open_for_update(state_folder_of(directory) / "pull.lock"));
  if (!lock.try_lock(FileLock::Kind::exclusive)) {
    fail(ErrorClass::busy, "another pull keeps {}; stop it, or name another directory",
         quote(directory.native()));
  }
  return lock;
}

fs::path last_seen_of(const fs::path& directory) { return state_folder_of(directory) / "seen"; }

template <typename Record>
std::optional<Record> load_record(const fs::path& path) {
  if (!status_of(path)) return std::nullopt;
  const Bytes bytes = read_file(path, 2 * kGiB);
  Record record;
  try {
    decode_record(bytes, record);
  } catch (const Error& error) {
    fail_because(error, {}, "cannot use {}: {}", quote(path.native()), error.what());
  }
  return record;
}

}  // namespace

PullFolder::PullFolder(fs::path directory)
    : directory_(std::move(directory)), lock_(lock_against_pulls(directory_)) {
  File::open_for_update(commit_lock_of(directory_));
  make_own_directory(staging());
  make_own_directory(objects());
  remove_temporaries(directory_);
}

fs::path PullFolder::staged(const std::string& file) const {
  return staging() / sha256(bytes_of(file)).hex();
}

std::optional<CurrentRecord> PullFolder::load_current() const {
  return load_record<CurrentRecord>(current_record());
}

void PullFolder::save(const CurrentRecord& current) const {
  write_file_atomically(current_record(), encode_record(current));
}

Bytes PullFolder::object(const Repository& repository, const ObjectRef& ref) const {
  const fs::path kept = objects() / ref.sha256.hex();
  if (const auto status = status_of(kept); status && status->size == ref.size) {
    Bytes bytes = read_file(kept, ref.size);
    if (sha256(bytes) == ref.sha256) return bytes;
  }
  Bytes bytes = repository.fetch_object(ref);
  // No sync is needed: a copy that a power cut spoils fails its hash, and is fetched again.
  remove_file(kept);
  File::create(kept).write_at(0, bytes);
  return bytes;
}

StepContents PullFolder::contents(const Repository& repository, const RunId& run, const StepRecord& record,
                                  const StepContents* known) const {
  if (known != nullptr && known->ref == record.manifest) return *known;
  const Repository gathered(std::make_shared<MemoryStore>());
  gathered.put(record.manifest.key, object(repository, record.manifest));
  // Equal pages share one file here, which two threads must not write.
  std::map<Digest, std::vector<ObjectRef>> by_hash;
  for (const ObjectRef& page : fetch_manifest(gathered, run, record).stored_pages())
    by_hash[page.sha256].push_back(page);
  const std::vector<std::pair<Digest, std::vector<ObjectRef>>> pages(by_hash.begin(), by_hash.end());
  ThreadPool downloads(std::clamp<std::size_t>(pages.size(), 1, repository.parallelism()));
  downloads.for_each(pages.size(), [&](unsigned, std::uint64_t i) {
    for (const ObjectRef& page : pages[i].second) gathered.put(page.key, object(repository, page));
  });
  return fetch_contents(gathered, run, record, known);
}

void PullFolder::keep_only_objects_of(const StepContents& contents) const {
  std::set<fs::path> wanted{objects() / contents.ref.sha256.hex()};
  for (const ObjectRef& page : contents.manifest.stored_pages()) wanted.insert(objects() / page.sha256.hex());
  remove_entries_except(objects(), wanted);
}

FileLock PullFolder::lock_for_commit(const Runtime& runtime) const {
  constexpr int kTriesBeforeNotice = 200;
  FileLock lock(File::open_for_update(commit_lock_of(directory_)));
  for (std::int64_t tries = 0; !lock.try_lock(FileLock::Kind::exclusive); ++tries) {
    throw_if_cancelled(runtime);
    if (tries == kTriesBeforeNotice)
      notify(runtime, NoticeKind::waiting,
             fmt::format("waiting for a command that reads {}", quote(directory_.native())));
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return lock;
}

std::optional<LastSeenChain> load_last_seen(const fs::path& directory) {
  return load_record<LastSeenChain>(last_seen_of(directory));
}

void save_last_seen(const fs::path& directory, const LastSeenChain& seen) {
  write_file_atomically(last_seen_of(directory), encode_record(seen));
}

void forget_last_seen(const fs::path& directory) { remove_file(last_seen_of(directory)); }

void remove_temporaries(const fs::path& directory) {
  for (const fs::path& entry : entries_of(state_folder_of(directory))) {
    if (entry.native().ends_with(kTemporarySuffix)) remove_file(entry);
  }
}

fs::file_type type_at(const fs::path& path) {
  std::error_code error;
  const fs::file_type type = fs::symlink_status(path, error).type();
  if (type == fs::file_type::none)
    fail(ErrorClass::io, "cannot examine {}: {}", quote(path.native()), error.message());
  return type;
}

void remove_entries_except(const fs::path& directory, const std::set<fs::path>& wanted) {
  for (const fs::path& entry : entries_of(directory)) {
    if (!wanted.contains(entry)) remove_file(entry);
  }
}

}  // namespace pulsepack
