#include "metered_store.h"

#include <ctime>
#include <fstream>

#include "base/bytes.h"

namespace pulsepack::bench {
namespace {

std::uint64_t memory_figure(std::string_view label) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != label) continue;
  std::uint64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * kKiB;
}

}  // namespace

Cost MeteredStore::measure(const std::function<void()>& work) {
  std::ofstream("/proc/self/clear_refs") << 5;  // resets the peak
  moved_ = 0;
  const std::clock_t cpu_start = std::clock();
  const auto start = std::chrono::steady_clock::now();
  work();
  return {std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
          static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC, moved_,
          memory_figure("VmHWM:") - memory_figure("RssShmem:")};
}

void MeteredStore::get_range(const std::string& key, ByteRange range, const ByteSink& sink) {
  moved_ += range.size;
  store_->get_range(key, range, sink);
}

VersionedObject MeteredStore::get(const std::string& key, std::uint64_t max_size,
                                  const std::optional<ObjectVersion>& known) {
  VersionedObject object = store_->get(key, max_size, known);
  moved_ += object.bytes.size();
  return object;
}

void MeteredStore::put(const std::string& key, ByteView bytes) {
  if (key.starts_with("anchors/") && key.ends_with(".pack")) return;
  moved_ += bytes.size();
  store_->put(key, bytes);
}

bool MeteredStore::compare_and_swap(const std::string& key, ByteView bytes,
                                    const std::optional<ObjectVersion>& expected) {
  moved_ += bytes.size();
  return store_->compare_and_swap(key, bytes, expected);
}

}  // namespace pulsepack::bench
