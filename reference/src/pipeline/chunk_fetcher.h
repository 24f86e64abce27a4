// Downloads the chunks that a replay needs, ahead of the decoders and within a memory budget.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/file.h"
#include "format/edge.h"
#include "repository/repository.h"

namespace pulsepack {

struct FetchBudget {
  // Chunks that must be kept for later blocks go to a scratch file once they take this much memory.
  std::uint64_t held = 96 * kMiB;
  // Prefetching pauses while this much is in memory. It pauses sooner for a store with few connections.
  std::uint64_t ahead = 128 * kMiB;
};

// A "slot" is a position in the order in which blocks are decoded. Declare every chunk and every use of it,
// call start(), and then payload() and release() once for each use, from any thread.
class ChunkFetcher {
 public:
  ChunkFetcher(const Repository& repository, const Runtime& runtime, FetchBudget budget)
      : repository_(repository), runtime_(runtime), budget_(budget) {}
  ~ChunkFetcher();

  // Returns the chunk's number. Neighbours in a pack share a request, up to `largest_request` bytes.
  // Without a hash it is a range of any object, which the caller has to check.
  std::uint32_t add_chunk(const std::string& pack_key, ByteRange range, const std::optional<Digest>& sha256,
                          std::uint64_t largest_request);
  void add_use(std::uint32_t chunk, std::uint64_t slot);
  void start();

  // Waits until the chunk has arrived and matches its hash. `range` counts from the start of the chunk. The
  // result is valid until release(), and may be in `scratch`.
  ByteView payload(std::uint32_t chunk, ByteRange range, std::uint64_t slot, Bytes& scratch);
  void release(std::uint32_t chunk);

  const std::string& pack_key(std::uint32_t chunk) const { return chunks_[chunk].request->key; }

 private:
  struct Buffer {
    std::shared_ptr<std::uint8_t> bytes;
    std::uint64_t capacity = 0;
  };
  struct Request {
    std::string key;
    ByteRange range;
    std::uint32_t first_chunk = 0;
    std::uint32_t chunk_count = 0;
    std::uint64_t first_slot = UINT64_MAX;
    std::uint64_t last_slot = 0;
    std::uint64_t uses = 0;
    std::optional<std::uint64_t> spill_offset;
    Buffer memory;
    std::uint64_t verified = 0;  // bytes from the start
    std::size_t verified_chunks = 0;
    bool has_wrong_hash = false;
    std::exception_ptr error;
  };
  struct WantedChunk {
    Request* request = nullptr;
    std::uint64_t offset = 0;  // in the request
    std::uint64_t size = 0;
    std::optional<Digest> sha256;
  };

  void choose_spills();
  bool may_start(const Request& request) const;
  void serve();
  // Its bytes are null if they have yet to be allocated.
  Buffer take_buffer(std::uint64_t size);
  void download(Request& request);
  void verify_chunks(Request& request, std::span<const WantedChunk> chunks);
  // `range` counts from the start of the request.
  ByteView bytes_at(const Request& request, ByteRange range, Bytes& scratch) const;

  Repository repository_;
  const Runtime& runtime_;
  FetchBudget budget_;
  std::deque<Request> requests_;
  std::vector<WantedChunk> chunks_;
  std::vector<Request*> queue_;  // by first slot
  std::optional<File> spill_;

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable room_;
  std::size_t next_ = 0;
  std::uint64_t in_memory_ = 0;
  std::vector<Buffer> spares_;
  std::uint64_t demanded_slot_ = 0;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace pulsepack
