// Downloads the runs that a replay needs, ahead of the decoders and within a memory budget.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/file.h"
#include "format/edge.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct FetchBudget {
  // Runs that have to stay around at one time go to a scratch file past this.
  std::uint64_t held = 96 * kMiB;
  // Nothing is fetched before it is needed while this much is in memory.
  std::uint64_t ahead = 128 * kMiB;
};

// A "slot" is a position in the order in which blocks are decoded. Declare every run and every use of it,
// call start(), and then payload() and release() once for each use, from any thread.
class RunFetcher {
 public:
  RunFetcher(Store& store, const Runtime& runtime, FetchBudget budget)
      : store_(store), runtime_(runtime), budget_(budget) {}
  ~RunFetcher();

  // Returns the run's number. Neighbours in a pack share a request, up to `largest_request` bytes.
  std::uint32_t add_run(const std::string& pack_key, ByteRange range, const Digest& sha256,
                        std::uint64_t largest_request);
  void add_use(std::uint32_t run, std::uint64_t slot);
  void start();

  // Waits until the run has arrived and matches its hash. `range` counts from the start of the run. The
  // result is valid until release(), and may be in `scratch`.
  ByteView payload(std::uint32_t run, ByteRange range, std::uint64_t slot, Bytes& scratch);
  void release(std::uint32_t run);

  const std::string& pack_key(std::uint32_t run) const { return runs_[run].request->key; }

 private:
  struct Request {
    std::string key;
    ByteRange range;
    std::uint32_t first_run = 0;
    std::uint64_t first_slot = UINT64_MAX;
    std::uint64_t last_slot = 0;
    std::uint64_t uses = 0;
    std::optional<std::uint64_t> spill_offset;
    std::shared_ptr<std::uint8_t> memory;
    std::uint64_t verified = 0;  // bytes from the start
    std::exception_ptr error;
  };
  struct WantedRun {
    Request* request = nullptr;
    std::uint64_t offset = 0;  // in the request
    std::uint64_t size = 0;
    Digest sha256;
  };

  void choose_spills();
  bool may_start(const Request& request) const;
  void serve();
  void download(Request& request);

  Store& store_;
  const Runtime& runtime_;
  FetchBudget budget_;
  std::deque<Request> requests_;
  std::vector<WantedRun> runs_;
  std::vector<Request*> queue_;  // by first slot
  std::optional<File> spill_;

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable room_;
  std::size_t next_ = 0;
  std::uint64_t in_memory_ = 0;
  std::uint64_t demanded_slot_ = 0;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace pulsepack
