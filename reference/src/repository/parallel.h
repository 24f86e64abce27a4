// Parallel loops whose tasks mostly wait for a store.
#pragma once

#include "base/runtime.h"
#include "base/thread_pool.h"
#include "repository/repository.h"

namespace pulsepack {

// Calls `task` with each element of the vector or span. Throws `cancelled` as soon as the caller asks to
// stop.
template <typename Items, typename Task>
void for_each_in_parallel(ThreadPool& pool, Items& items, const Runtime& runtime, const Task& task) {
  pool.for_each(items.size(), [&](unsigned, std::uint64_t i) {
    throw_if_cancelled(runtime);
    task(items[i]);
  });
}

// The same with one thread for each transfer that the store should have in flight.
template <typename Items, typename Task>
void for_each_in_parallel(const Repository& repository, Items& items, const Runtime& runtime,
                          const Task& task) {
  ThreadPool pool(repository.parallelism());
  for_each_in_parallel(pool, items, runtime, task);
}

}  // namespace pulsepack
