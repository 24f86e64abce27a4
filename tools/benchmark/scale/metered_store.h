// The store that every method uses, and what one end of a step costs.
#pragma once

#include <atomic>

#include "pulsepack/store.h"

namespace pulsepack::bench {

struct Cost {
  double seconds = 0;
  double cpu_seconds = 0;
  std::uint64_t bytes = 0;        // of objects, to and from the store
  std::uint64_t peak_memory = 0;  // of the process, apart from the trainer's weights
};

// Drops the packs of anchors. No receiver of one step may need them, and they would take minutes to send.
class MeteredStore final : public Store {
 public:
  explicit MeteredStore(const std::string& location) : store_(open_store(location)) {}

  Cost measure(const std::function<void()>& work);

  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override;
  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override;
  void put(const std::string& key, ByteView bytes) override;
  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override;

  std::string location() const override { return store_->location(); }
  std::optional<std::uint64_t> size_of(const std::string& key) override { return store_->size_of(key); }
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
  std::shared_ptr<Store> store_;
  std::atomic<std::uint64_t> moved_ = 0;
};

}  // namespace pulsepack::bench
