#include "support/hooked_store.h"

#include <utility>

namespace pulsepack::test {

void HookedStore::once_before(std::string_view request, std::string_view key_suffix,
                              const std::function<void()>& action) {
  before = [=, done = false](std::string_view kind, const std::string& key) mutable {
    if (kind == request && key.ends_with(key_suffix) && !std::exchange(done, true)) action();
  };
}

void HookedStore::refuse(std::string_view request, std::string_view key_prefix) {
  before = [=](std::string_view kind, const std::string& key) {
    if (kind == request && key.starts_with(key_prefix))
      throw Error(ErrorClass::unavailable, "the link is down", key);
  };
}

void HookedStore::before_in_turn(const Hook& hook) {
  before = [this, hook](std::string_view request, const std::string& key) {
    const std::scoped_lock lock(turn_mutex_);
    if (std::exchange(is_in_turn_, true)) return;
    try {
      hook(request, key);
    } catch (...) {
      is_in_turn_ = false;
      throw;
    }
    is_in_turn_ = false;
  };
}

std::optional<VersionedObject> HookedStore::find(const std::string& key) const {
  VersionedObject object = behind_->get(key, UINT64_MAX, std::nullopt);
  if (object.state == VersionedObject::State::absent) return std::nullopt;
  return object;
}

std::vector<std::string> HookedStore::keys(std::string_view holding) const {
  std::vector<std::string> found;
  behind_->list("", [&](const ListedObject& object) {
    if (object.key.find(holding) != std::string::npos) found.push_back(object.key);
  });
  return found;
}

std::string HookedStore::key_ending(std::string_view suffix) const {
  std::vector<std::string> found = keys();
  std::erase_if(found, [&](const std::string& key) { return !key.ends_with(suffix); });
  EXPECT_EQ(found.size(), 1) << suffix;
  return found.at(0);
}

Tree HookedStore::contents() const {
  Tree contents;
  for (const std::string& key : keys()) contents[key] = find(key).value().bytes;
  return contents;
}

void HookedStore::set_contents(const Tree& contents) const {
  for (const std::string& key : keys()) behind_->remove(key);
  for (const auto& [key, bytes] : contents) behind_->put(key, bytes);
}

void HookedStore::flip_bit(const std::string& key, std::uint64_t bit) const {
  Bytes bytes = find(key).value().bytes;
  bytes[bit / 8 % bytes.size()] ^= 1U << bit % 8;
  behind_->put(key, bytes);
}

void HookedStore::pass_on(std::string_view request, const std::string& key,
                          const std::function<void()>& perform) {
  if (before) before(request, key);
  const std::uint64_t number = requests++;
  const bool fails = number == outage.first || (number > outage.first && outage.lasts);
  if (!fails || (number == outage.first && outage.lands)) perform();
  if (fails) throw Error(ErrorClass::unavailable, "the link is down", key);
}

void HookedStore::get_range(const std::string& key, ByteRange range, const ByteSink& sink) {
  pass_on("get", key, [&] {
    behind_->get_range(key, range, [&](ByteView bytes) {
      bytes_read += bytes.size();
      pack_bytes_read += bytes.size();
      sink(bytes);
    });
  });
}

VersionedObject HookedStore::get(const std::string& key, std::uint64_t max_size,
                                 const std::optional<ObjectVersion>& known) {
  VersionedObject object;
  pass_on("get", key, [&] { object = behind_->get(key, max_size, known); });
  bytes_read += object.bytes.size();
  return object;
}

std::optional<std::uint64_t> HookedStore::size_of(const std::string& key) {
  std::optional<std::uint64_t> size;
  pass_on("get", key, [&] { size = behind_->size_of(key); });
  return size;
}

void HookedStore::put(const std::string& key, ByteView bytes) {
  pass_on("put", key, [&] { behind_->put(key, bytes); });
  bytes_written += bytes.size();
  if (after_write) after_write("put", key);
}

bool HookedStore::compare_and_swap(const std::string& key, ByteView bytes,
                                   const std::optional<ObjectVersion>& expected) {
  bool swapped = false;
  pass_on("swap", key, [&] { swapped = behind_->compare_and_swap(key, bytes, expected); });
  bytes_written += bytes.size();
  if (swapped && after_write) after_write("swap", key);
  return swapped;
}

void HookedStore::remove(const std::string& key) {
  pass_on("remove", key, [&] { behind_->remove(key); });
}

void HookedStore::list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) {
  pass_on("list", prefix, [&] { behind_->list(prefix, visit); });
}

}  // namespace pulsepack::test
