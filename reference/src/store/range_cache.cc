#include "store/range_cache.h"

#include "base/bytes.h"
#include "store/object_rules.h"

namespace pulsepack {

class RangeCache::CachedStore final : public Store {
 public:
  CachedStore(RangeCache& cache, std::shared_ptr<Store> store) : cache_(cache), store_(std::move(store)) {}

  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override {
    if (range.size > cache_.capacity_ / 4) return store_->get_range(key, range, sink);
    const Key place{location(), key, range.offset, range.size};
    if (const auto known = cache_.find(place)) return sink(*known);
    Bytes bytes;
    store_->get_range(key, range, [&](ByteView piece) {
      append(bytes, piece);
      sink(piece);
    });
    cache_.add(place, std::move(bytes));
  }

  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override {
    if (is_mutable_key(key) || known) return store_->get(key, max_size, known);
    const Key place{location(), key, UINT64_MAX, max_size};
    if (const auto bytes = cache_.find(place)) return {VersionedObject::State::fetched, *bytes};
    VersionedObject object = store_->get(key, max_size, known);
    if (object.state == VersionedObject::State::fetched) cache_.add(place, object.bytes);
    return object;
  }

  std::string credentials_source() override { return store_->credentials_source(); }
  std::string location() const override { return store_->location(); }
  std::optional<std::uint64_t> size_of(const std::string& key) override { return store_->size_of(key); }
  void put(const std::string& key, ByteView bytes) override { store_->put(key, bytes); }
  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override {
    return store_->compare_and_swap(key, bytes, expected);
  }
  void remove(const std::string& key) override { store_->remove(key); }
  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override {
    store_->list(prefix, visit);
  }
  StoreCapabilities capabilities() const override { return store_->capabilities(); }
  bool honours_preconditions() override { return store_->honours_preconditions(); }
  unsigned parallelism() const override { return store_->parallelism(); }
  WriteSettings write_settings() const override { return store_->write_settings(); }
  void adopt_write_settings(const WriteSettings& remembered) override {
    store_->adopt_write_settings(remembered);
  }

 private:
  RangeCache& cache_;
  std::shared_ptr<Store> store_;
};

std::shared_ptr<Store> RangeCache::in_front_of(std::shared_ptr<Store> store) {
  return std::make_shared<CachedStore>(*this, std::move(store));
}

void RangeCache::clear() {
  const std::scoped_lock lock(mutex_);
  places_.clear();
  entries_.clear();
  size_ = 0;
}

std::shared_ptr<const Bytes> RangeCache::find(const Key& key) {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, place->second);
  return entries_.front().second;
}

void RangeCache::add(const Key& key, Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  if (places_.contains(key)) return;
  size_ += bytes.size();
  entries_.emplace_front(key, std::make_shared<const Bytes>(std::move(bytes)));
  places_[key] = entries_.begin();
  for (; size_ > capacity_; entries_.pop_back()) {
    size_ -= entries_.back().second->size();
    places_.erase(entries_.back().first);
  }
}

}  // namespace pulsepack
