#include "base/thread_pool.h"

#include <algorithm>
#include <atomic>

namespace pulsepack {
namespace {

constexpr int kTriesBeforeSleeping = 100;

// Of the exceptions of one loop, the one with the lowest index. The caller locks.
class FirstError {
 public:
  explicit operator bool() const { return error_ != nullptr; }

  // From inside a `catch`.
  void note(std::uint64_t index) {
    if (error_ && index_ < index) return;
    error_ = std::current_exception();
    index_ = index;
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::exception_ptr error_;
  std::uint64_t index_ = 0;
};

// The state that the workers of one ordered loop share.
class OrderedLoop {
 public:
  OrderedLoop(std::uint64_t count, std::size_t window, const ThreadPool::Task& produce,
              const std::function<void(std::uint64_t)>& consume)
      : count_(count), produce_(produce), consume_(consume), ready_(window) {}

  void work(unsigned worker) {
    std::unique_lock lock(mutex_);
    while (true) {
      room_.wait(lock, [&] { return error_ || next_ - consumed_ < ready_.size(); });
      if (error_ || next_ == count_) return;
      const std::uint64_t index = next_++;
      if (!attempt(lock, index, [&] { produce_(worker, index); })) return;
      ready_[index % ready_.size()] = true;
      if (!consuming_) consume_ready(lock);
    }
  }

  void rethrow() const { error_.rethrow(); }

 private:
  void consume_ready(std::unique_lock<std::mutex>& lock) {
    consuming_ = true;
    const std::uint64_t first = consumed_;
    while (!error_ && ready_[consumed_ % ready_.size()]) {
      const std::uint64_t index = consumed_;
      if (!attempt(lock, index, [&] { consume_(index); })) break;
      ready_[consumed_++ % ready_.size()] = false;
      // Waking the workers for each free slot would take longer than a short task does.
      if (next_ - consumed_ == ready_.size() / 2) room_.notify_all();
    }
    consuming_ = false;
    if (consumed_ != first) room_.notify_all();
  }

  template <typename Action>
  bool attempt(std::unique_lock<std::mutex>& lock, std::uint64_t index, const Action& action) {
    lock.unlock();
    try {
      action();
    } catch (...) {
      lock.lock();
      error_.note(index);
      room_.notify_all();
      return false;
    }
    // The mutex is held so briefly that going to sleep for it would cost far more than the wait.
    for (int tries = 0; tries < kTriesBeforeSleeping; ++tries) {
      if (lock.try_lock()) return true;
    }
    lock.lock();
    return true;
  }

  const std::uint64_t count_;
  const ThreadPool::Task& produce_;
  const std::function<void(std::uint64_t)>& consume_;
  std::mutex mutex_;
  std::condition_variable room_;
  std::vector<bool> ready_;
  std::uint64_t next_ = 0;
  std::uint64_t consumed_ = 0;
  bool consuming_ = false;
  FirstError error_;
};

}  // namespace

ThreadPool::ThreadPool(unsigned size) : size_(std::max(size, 1U)) {}

ThreadPool::Crew::~Crew() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

// Takes no lock, because a task may be as short as a look at one block's place.
void ThreadPool::for_each(std::uint64_t count, const Task& task) {
  std::atomic<std::uint64_t> next = 0;
  std::mutex mutex;
  FirstError error;
  crew_->run_on(static_cast<unsigned>(std::min<std::uint64_t>(size_, count)), [&](unsigned worker) {
    for (std::uint64_t index = next++; index < count; index = next++) {
      try {
        task(worker, index);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(mutex);
        error.note(index);
      }
    }
  });
  error.rethrow();
}

void ThreadPool::for_each_ordered(std::uint64_t count, const Task& produce,
                                  const std::function<void(std::uint64_t)>& consume) {
  OrderedLoop loop(count, window(), produce, consume);
  crew_->run_on(static_cast<unsigned>(std::min<std::uint64_t>(size_, count)),
                [&](unsigned worker) { loop.work(worker); });
  loop.rethrow();
}

void ThreadPool::Crew::run_on(unsigned workers, const std::function<void(unsigned)>& job) {
  std::unique_lock lock(mutex_);
  while (threads_.size() + 1 < workers) {
    threads_.emplace_back(&Crew::serve, this, static_cast<unsigned>(threads_.size() + 1), round_);
  }
  job_ = &job;
  busy_ = threads_.size();
  ++round_;
  lock.unlock();
  changed_.notify_all();
  job(0);
  lock.lock();
  changed_.wait(lock, [&] { return busy_ == 0; });
}

void ThreadPool::Crew::serve(unsigned worker, std::uint64_t last_round) {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || round_ != last_round; });
    if (closing_) return;
    last_round = round_;
    lock.unlock();
    (*job_)(worker);
    lock.lock();
    if (--busy_ == 0) changed_.notify_all();
  }
}

}  // namespace pulsepack
