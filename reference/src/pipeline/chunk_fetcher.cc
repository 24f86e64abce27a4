#include "pipeline/chunk_fetcher.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.h"
#include "base/huge_pages.h"
#include "base/runtime.h"
#include "format/limits.h"
#include "kernels/leaf_hash.h"

namespace pulsepack {

ChunkFetcher::~ChunkFetcher() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  room_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::uint32_t ChunkFetcher::add_chunk(const std::string& pack_key, ByteRange range,
                                      const std::optional<Digest>& sha256, std::uint64_t largest_request) {
  const auto number = static_cast<std::uint32_t>(chunks_.size());
  const Request* last = requests_.empty() ? nullptr : &requests_.back();
  const std::shared_ptr<const Bytes> cached =
      sha256 ? repository_.cached_chunk(pack_key, range, *sha256) : nullptr;
  if (cached || last == nullptr || last->verified > 0 || last->key != pack_key ||
      last->range.offset + last->range.size != range.offset ||
      last->range.size + range.size > largest_request) {
    requests_.push_back({.key = pack_key, .range = {range.offset, 0}, .first_chunk = number});
  }
  Request& request = requests_.back();
  chunks_.push_back({&request, request.range.size, range.size, sha256});
  request.range.size += range.size;
  ++request.chunk_count;
  if (cached) {
    // A request that is complete from the start. Nothing writes to its memory.
    request.memory.bytes = {cached, const_cast<std::uint8_t*>(cached->data())};
    request.verified = range.size;
  }
  return number;
}

void ChunkFetcher::add_use(std::uint32_t chunk, std::uint64_t slot) {
  Request& request = *chunks_[chunk].request;
  request.first_slot = std::min(request.first_slot, slot);
  request.last_slot = std::max(request.last_slot, slot);
  ++request.uses;
}

void ChunkFetcher::start() {
  std::uint64_t total_size = 0;
  for (Request& request : requests_) {
    if (request.verified > 0) continue;
    queue_.push_back(&request);
    total_size += request.range.size;
  }
  // Hops were added newest first, and a block needs its oldest hop first.
  std::ranges::reverse(queue_);
  std::ranges::stable_sort(queue_, {}, &Request::first_slot);
  choose_spills();
  // Two large requests keep a connection busy. To run further ahead would only touch more fresh memory.
  budget_.ahead = std::min(budget_.ahead, 16 * kMiB * repository_.parallelism());
  const std::size_t thread_count = std::min<std::size_t>(repository_.parallelism(), queue_.size());
  if (thread_count <= 1 && total_size <= kMiB) {
    // Too little to be worth a thread, which also keeps the order of requests repeatable.
    demanded_slot_ = UINT64_MAX;
    serve();
    return;
  }
  while (threads_.size() < thread_count) threads_.emplace_back(&ChunkFetcher::serve, this);
}

void ChunkFetcher::choose_spills() {
  std::multimap<std::uint64_t, std::uint64_t> sizes_by_last_slot;
  std::uint64_t held = 0;
  std::uint64_t spill_size = 0;
  for (Request* request : queue_) {
    while (!sizes_by_last_slot.empty() && sizes_by_last_slot.begin()->first < request->first_slot) {
      held -= sizes_by_last_slot.begin()->second;
      sizes_by_last_slot.erase(sizes_by_last_slot.begin());
    }
    if (held + request->range.size > budget_.held) {
      request->spill_offset = spill_size;
      spill_size += request->range.size;
    } else {
      held += request->range.size;
      sizes_by_last_slot.emplace(request->last_slot, request->range.size);
    }
  }
  if (spill_size > 0) spill_ = File::scratch(scratch_dir(runtime_));
}

bool ChunkFetcher::may_start(const Request& request) const {
  return request.spill_offset || request.first_slot <= demanded_slot_ ||
         in_memory_ + request.range.size <= budget_.ahead;
}

// The system zeroes fresh memory, which takes a quarter of the time of decoding an anchor.
ChunkFetcher::Buffer ChunkFetcher::take_buffer(std::uint64_t size) {
  Buffer spare = spares_.empty() ? Buffer{} : std::move(spares_.back());
  if (!spares_.empty()) spares_.pop_back();
  if (spare.bytes && size <= spare.capacity) return spare;
  // A quarter more lets the next request reuse the buffer, although its size differs.
  return {nullptr, size + size / 4};
}

void ChunkFetcher::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    room_.wait(lock, [&] { return closing_ || next_ == queue_.size() || may_start(*queue_[next_]); });
    if (closing_ || next_ == queue_.size()) return;
    Request& request = *queue_[next_++];
    if (!request.spill_offset) {
      request.memory = take_buffer(request.range.size);
      in_memory_ += request.memory.capacity;
    }
    room_.notify_all();
    lock.unlock();
    try {
      download(request);
      lock.lock();
    } catch (...) {
      lock.lock();
      request.error = std::current_exception();
      arrived_.notify_all();
    }
  }
}

// A spilled request is read back for this, from the page cache.
void ChunkFetcher::verify_chunks(Request& request, std::span<const WantedChunk> chunks) {
  const ByteRange range{chunks.front().offset,
                        chunks.back().offset + chunks.back().size - chunks.front().offset};
  Bytes spilled;
  const ByteView bytes = bytes_at(request, range, spilled);
  std::vector<ByteView> contents;
  for (const WantedChunk& chunk : chunks)
    contents.push_back(bytes.subspan(chunk.offset - range.offset, chunk.sha256 ? chunk.size : 0));
  const std::vector<Digest> hashes = sha256_of_each(contents);
  with_error_context(request.key, [&] {
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      if (const std::optional<Digest>& expected = chunks[i].sha256) {
        const std::uint64_t offset = request.range.offset + chunks[i].offset;
        request.has_wrong_hash = hashes[i] != *expected;
        check_chunk(contents[i], offset, hashes[i], *expected);
        if (repository_.caches(request.range.size))
          repository_.cache_chunk(request.key, offset, hashes[i], contents[i]);
      }
      const std::scoped_lock lock(mutex_);
      request.verified += chunks[i].size;
      ++request.verified_chunks;
    }
  });
  const std::scoped_lock lock(mutex_);
  if (closing_) fail(ErrorClass::cancelled, "the download is no longer needed");
  arrived_.notify_all();
}

void ChunkFetcher::download(Request& request) {
  if (!request.spill_offset && !request.memory.bytes)
    request.memory.bytes = allocate_bytes(request.memory.capacity);
  const std::span chunks = std::span(chunks_).subspan(request.first_chunk, request.chunk_count);
  std::uint64_t received = 0;
  std::size_t whole_chunks = 0;
  const auto verify_waiting = [&](std::size_t fewest) {
    constexpr std::size_t kMostAtOnce = 64;
    for (std::size_t waiting = 0; (waiting = whole_chunks - request.verified_chunks) >= fewest;)
      verify_chunks(request, chunks.subspan(request.verified_chunks, std::min(waiting, kMostAtOnce)));
  };
  const auto receive = [&](ByteView bytes) {
    throw_if_cancelled(runtime_);
    if (request.spill_offset) {
      spill_->write_at(*request.spill_offset + received, bytes);
    } else {
      std::copy_n(bytes.data(), bytes.size(), request.memory.bytes.get() + received);
    }
    received += bytes.size();
    while (whole_chunks < chunks.size() &&
           chunks[whole_chunks].offset + chunks[whole_chunks].size <= received)
      ++whole_chunks;
    // Sixteen chunks hash side by side, so a chunk waits for others.
    constexpr std::size_t kLanes = 16;
    verify_waiting(whole_chunks < chunks.size() ? kLanes : 1);
  };
  try {
    repository_.get_range(request.key, request.range, receive);
  } catch (const Error&) {
    // A reader that resumes need not fetch again what came before the link broke.
    if (!request.has_wrong_hash) verify_waiting(1);
    if (!request.has_wrong_hash || repository_.capabilities().directory) throw;
    // A server or proxy may have sent the wrong range. Download the whole object before blaming the store.
    const Bytes whole = repository_.get(request.key, limits::kPackSize).bytes;
    if (whole.size() < request.range.offset + request.range.size) throw;
    received = request.verified;
    receive(ByteView(whole).subspan(request.range.offset + received, request.range.size - received));
    notify(runtime_, NoticeKind::fallback,
           fmt::format("{} sent wrong bytes for a range of {}, so all of it was fetched",
                       repository_.location(), request.key));
  }
}

ByteView ChunkFetcher::bytes_at(const Request& request, ByteRange range, Bytes& scratch) const {
  if (!request.spill_offset) return {request.memory.bytes.get() + range.offset, range.size};
  scratch.resize(range.size);
  spill_->read_at(*request.spill_offset + range.offset, scratch);
  return scratch;
}

ByteView ChunkFetcher::payload(std::uint32_t chunk, ByteRange range, std::uint64_t slot, Bytes& scratch) {
  const Request& request = *chunks_[chunk].request;
  const std::uint64_t offset = chunks_[chunk].offset + range.offset;
  {
    std::unique_lock lock(mutex_);
    const auto is_here = [&] { return request.verified >= offset + range.size; };
    if (!is_here() && slot > demanded_slot_) {
      demanded_slot_ = slot;
      room_.notify_all();
    }
    arrived_.wait(lock, [&] { return is_here() || request.error; });
    if (!is_here()) std::rethrow_exception(request.error);
  }
  return bytes_at(request, {offset, range.size}, scratch);
}

void ChunkFetcher::release(std::uint32_t chunk) {
  Request& request = *chunks_[chunk].request;
  const std::scoped_lock lock(mutex_);
  if (--request.uses != 0 || request.spill_offset) return;
  if (spares_.size() < 2 && next_ < queue_.size() && request.memory.capacity >= kMiB)
    spares_.push_back(request.memory);
  in_memory_ -= std::exchange(request.memory, {}).capacity;
  room_.notify_all();
}

}  // namespace pulsepack
