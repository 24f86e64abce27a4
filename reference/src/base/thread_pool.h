// Parallel loops over a fixed set of threads.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "base/process.h"

namespace pulsepack {

// Runs one loop at a time. The caller's thread is worker 0, and the others start when first needed.
// After an exception no further index starts, and the loop throws the one with the lowest index.
class ThreadPool {
 public:
  // `worker` is below size(), and no two running tasks share it.
  using Task = std::function<void(unsigned worker, std::uint64_t index)>;

  explicit ThreadPool(unsigned size);

  unsigned size() const { return size_; }

  // Indexes start in ascending order.
  void for_each(std::uint64_t count, const Task& task);

  // Runs `produce` in parallel, and `consume` after it, one index at a time and in order. At most window()
  // indexes are between the two, so `index % window()` can name a slot that carries the result across.
  void for_each_ordered(std::uint64_t count, const Task& produce,
                        const std::function<void(std::uint64_t index)>& consume);
  std::size_t window() const { return std::size_t{4} * size_; }

 private:
  class Crew {
   public:
    ~Crew();
    void run_on(unsigned workers, const std::function<void(unsigned)>& job);

   private:
    void serve(unsigned worker, std::uint64_t last_round);

    std::mutex mutex_;
    std::condition_variable changed_;
    const std::function<void(unsigned)>* job_ = nullptr;
    std::uint64_t round_ = 0;
    std::size_t busy_ = 0;
    bool closing_ = false;
    std::vector<std::thread> threads_;
  };

  unsigned size_;
  PerProcess<Crew> crew_;
};

}  // namespace pulsepack
