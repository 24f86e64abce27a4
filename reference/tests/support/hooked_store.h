// A way to a store that a test can watch, count and cut.
#pragma once

#include <atomic>
#include <mutex>

#include "store/memory_store.h"
#include "support/helpers.h"

namespace pulsepack::test {

struct Outage {
  std::uint64_t first = UINT64_MAX;  // the number of the request that fails, from 0
  bool lands = false;                // that request takes effect, and only its reply is lost
  bool lasts = false;                // no later request reaches the store
};

class HookedStore : public Store {
 public:
  // A request is "get", "put", "swap", "remove" or "list". A hook may throw.
  using Hook = std::function<void(std::string_view request, const std::string& key)>;

  explicit HookedStore(std::shared_ptr<Store> behind = std::make_shared<MemoryStore>())
      : behind_(std::move(behind)) {}
  // Borrows the store.
  explicit HookedStore(Store* behind) : behind_(behind, [](Store*) {}) {}

  Hook before;
  Hook after_write;  // once a put or a swap has landed
  Outage outage;
  unsigned connections = 1;  // with one, requests come in a repeatable order
  bool has_preconditions = true;

  std::atomic<std::uint64_t> requests = 0;
  std::atomic<std::uint64_t> bytes_read = 0;
  std::atomic<std::uint64_t> pack_bytes_read = 0;
  std::atomic<std::uint64_t> bytes_written = 0;

  bool had_outage() const { return requests > outage.first; }

  // Runs `action` just before the first such request.
  void once_before(std::string_view request, std::string_view key_suffix,
                   const std::function<void()>& action);
  // Throws `unavailable` for each such request with a key that starts so.
  void refuse(std::string_view request, std::string_view key_prefix);
  // Calls `hook` before each request, one call at a time. It is not called for the requests that it makes.
  void before_in_turn(const Hook& hook);

  // These pass the hooks by.
  Store& behind() const { return *behind_; }
  std::optional<VersionedObject> find(const std::string& key) const;
  std::vector<std::string> keys(std::string_view holding = "") const;
  // The one key that ends so.
  std::string key_ending(std::string_view suffix) const;
  Tree contents() const;
  void set_contents(const Tree& contents) const;
  void flip_bit(const std::string& key, std::uint64_t bit) const;

  std::string location() const override { return behind_->location(); }
  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override;
  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override;
  std::optional<std::uint64_t> size_of(const std::string& key) override;
  void put(const std::string& key, ByteView bytes) override;
  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override;
  void remove(const std::string& key) override;
  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override;
  StoreCapabilities capabilities() const override { return behind_->capabilities(); }
  bool honours_preconditions() override { return has_preconditions; }
  unsigned parallelism() const override { return connections; }
  WriteSettings write_settings() const override { return behind_->write_settings(); }
  void adopt_write_settings(const WriteSettings& remembered) override {
    behind_->adopt_write_settings(remembered);
  }

 private:
  void pass_on(std::string_view request, const std::string& key, const std::function<void()>& perform);

  std::shared_ptr<Store> behind_;
  std::recursive_mutex turn_mutex_;
  bool is_in_turn_ = false;
};

}  // namespace pulsepack::test
