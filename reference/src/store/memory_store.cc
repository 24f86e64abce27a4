#include "store/memory_store.h"

#include <vector>

#include "base/bytes.h"
#include "base/huge_pages.h"
#include "store/object_rules.h"

namespace pulsepack {

std::shared_ptr<const MemoryStore::Object> MemoryStore::find(const std::string& key) const {
  check_key(key);
  const std::scoped_lock lock(mutex_);
  const auto found = objects_.find(key);
  return found == objects_.end() ? nullptr : found->second;
}

void MemoryStore::get_range(const std::string& key, ByteRange range, const ByteSink& sink) {
  check_range(key, range);
  const auto object = find(key);
  if (!object) fail_absent(*this, key);
  if (object->bytes.size() < range.offset + range.size) fail_too_short(*this, key, range);
  sink(ByteView(object->bytes).subspan(range.offset, range.size));
}

VersionedObject MemoryStore::get(const std::string& key, std::uint64_t max_size,
                                 const std::optional<ObjectVersion>& known) {
  const auto object = find(key);
  if (!object) return {};
  if (object->bytes.size() > max_size) fail_too_large(*this, key, max_size);
  return unless_known(object->bytes, object->version, known);
}

std::optional<std::uint64_t> MemoryStore::size_of(const std::string& key) {
  const auto object = find(key);
  if (!object) return std::nullopt;
  return object->bytes.size();
}

void MemoryStore::write_locked(const std::string& key, ByteView bytes) {
  Object object{.version = std::to_string(++writes_)};
  if (const auto spare = spares_.lower_bound(bytes.size()); spare != spares_.end() && bytes.size() >= kMiB)
    object.bytes = std::move(spares_.extract(spare).mapped());
  reserve_huge_pages(object.bytes, bytes.size());
  object.bytes.assign(bytes.begin(), bytes.end());
  objects_[key] = std::make_shared<Object>(std::move(object));
}

void MemoryStore::recycle() {
  const std::scoped_lock lock(mutex_);
  spares_.clear();
  for (const auto& [key, object] : objects_) {
    const std::size_t capacity = object->bytes.capacity();
    if (capacity >= kMiB) spares_.emplace(capacity, std::move(object->bytes));
  }
  objects_.clear();
}

void MemoryStore::put(const std::string& key, ByteView bytes) {
  check_key(key);
  const std::scoped_lock lock(mutex_);
  write_locked(key, bytes);
}

bool MemoryStore::compare_and_swap(const std::string& key, ByteView bytes,
                                   const std::optional<ObjectVersion>& expected) {
  check_key(key);
  const std::scoped_lock lock(mutex_);
  const auto found = objects_.find(key);
  if (found == objects_.end() ? expected.has_value() : found->second->version != expected) return false;
  write_locked(key, bytes);
  return true;
}

void MemoryStore::remove(const std::string& key) {
  check_key(key);
  const std::scoped_lock lock(mutex_);
  objects_.erase(key);
}

void MemoryStore::list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) {
  check_key_prefix(prefix);
  std::vector<ListedObject> listed;
  {
    const std::scoped_lock lock(mutex_);
    for (auto at = objects_.lower_bound(prefix); at != objects_.end() && at->first.starts_with(prefix);
         ++at) {
      listed.push_back({at->first, at->second->bytes.size()});
    }
  }
  for (const ListedObject& object : listed) visit(object);
}

}  // namespace pulsepack
