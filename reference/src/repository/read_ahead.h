// Goes through steps in order, and meanwhile fetches what the next ones need.
#pragma once

#include <algorithm>
#include <future>

#include "base/thread_pool.h"
#include "repository/repository.h"

namespace pulsepack {

// For a read that only gets ahead of the ordinary one, which meets any fault again and knows what it means.
// Throws only what would stop every read.
inline void try_ahead(const std::function<void()>& read) {
  try {
    read();
  } catch (const Error& error) {
    if (error.error_class() == ErrorClass::unavailable || error.error_class() == ErrorClass::cancelled) throw;
  }
}

// Batches grow with the steps seen, so a search that ends soon fetches nothing in vain. An error of `fetch`
// is thrown only if the search gets to its step.
template <typename Fetched>
class ReadAhead {
 public:
  // `fetch` is called from many threads, but never at the same time as `stop_at`.
  ReadAhead(const Repository& repository, std::function<Fetched(const StepRecord&)> fetch,
            std::function<bool(const StepRecord&, Fetched)> stop_at)
      : downloads_(repository.parallelism()), fetch_(std::move(fetch)), stop_at_(std::move(stop_at)) {}

  // True once the search has stopped.
  bool add(const StepRecord& record) {
    batch_.push_back(record);
    if (batch_.size() >= std::min<std::size_t>(seen_ / 2, downloads_.size())) finish();
    return has_stopped_;
  }

  // Call it after the last step.
  void finish() {
    std::vector<std::packaged_task<Fetched()>> tasks;
    tasks.reserve(batch_.size());
    for (const StepRecord& record : batch_) tasks.emplace_back([this, &record] { return fetch_(record); });
    downloads_.for_each(tasks.size(), [&](unsigned, std::uint64_t i) { tasks[i](); });
    for (std::size_t i = 0; i < tasks.size() && !has_stopped_; ++i, ++seen_)
      has_stopped_ = stop_at_(batch_[i], tasks[i].get_future().get());
    batch_.clear();
  }

 private:
  ThreadPool downloads_;
  std::function<Fetched(const StepRecord&)> fetch_;
  std::function<bool(const StepRecord&, Fetched)> stop_at_;
  std::vector<StepRecord> batch_;
  std::size_t seen_ = 0;
  bool has_stopped_ = false;
};

}  // namespace pulsepack
