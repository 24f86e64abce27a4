#include "transfer/run_fetcher.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/huge_pages.h"
#include "base/runtime.h"
#include "base/sha256.h"

namespace pulsepack {

RunFetcher::~RunFetcher() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  room_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

std::uint32_t RunFetcher::add_run(const std::string& pack_key, ByteRange range, const Digest& sha256,
                                  std::uint64_t largest_request) {
  const auto number = static_cast<std::uint32_t>(runs_.size());
  const Request* last = requests_.empty() ? nullptr : &requests_.back();
  if (last == nullptr || last->key != pack_key || last->range.offset + last->range.size != range.offset ||
      last->range.size + range.size > largest_request) {
    requests_.push_back({.key = pack_key, .range = {range.offset, 0}, .first_run = number});
  }
  Request& request = requests_.back();
  runs_.push_back({&request, request.range.size, range.size, sha256});
  request.range.size += range.size;
  return number;
}

void RunFetcher::add_use(std::uint32_t run, std::uint64_t slot) {
  Request& request = *runs_[run].request;
  request.first_slot = std::min(request.first_slot, slot);
  request.last_slot = std::max(request.last_slot, slot);
  ++request.uses;
}

void RunFetcher::start() {
  std::uint64_t total_size = 0;
  for (Request& request : requests_) {
    queue_.push_back(&request);
    total_size += request.range.size;
  }
  // Hops were added newest first, and a block needs its oldest hop first.
  std::ranges::reverse(queue_);
  std::ranges::stable_sort(queue_, {}, &Request::first_slot);
  choose_spills();
  const std::size_t thread_count = std::min<std::size_t>(std::max(store_.parallelism(), 1U), queue_.size());
  if (thread_count <= 1 && total_size <= kMiB) {
    // Too little to be worth a thread, which also keeps the order of requests repeatable.
    demanded_slot_ = UINT64_MAX;
    serve();
    return;
  }
  while (threads_.size() < thread_count) threads_.emplace_back(&RunFetcher::serve, this);
}

void RunFetcher::choose_spills() {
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

bool RunFetcher::may_start(const Request& request) const {
  return request.spill_offset || request.first_slot <= demanded_slot_ ||
         in_memory_ + request.range.size <= budget_.ahead;
}

void RunFetcher::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    room_.wait(lock, [&] { return closing_ || next_ == queue_.size() || may_start(*queue_[next_]); });
    if (closing_ || next_ == queue_.size()) return;
    Request& request = *queue_[next_++];
    if (!request.spill_offset) in_memory_ += request.range.size;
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

void RunFetcher::download(Request& request) {
  if (!request.spill_offset) request.memory = allocate_bytes(request.range.size);
  std::uint64_t received = 0;
  const WantedRun* run = &runs_[request.first_run];
  Sha256 hash;
  Bytes header;
  const auto check_run = [&] {
    if (hash.finish() != run->sha256) {
      fail(ErrorClass::corrupt, "it is damaged: the {} bytes at offset {} do not match their hash", run->size,
           request.range.offset + run->offset);
    }
    if (request.range.offset + run->offset == 0) body_of(header, ObjectKind::pack);
  };
  const auto receive = [&](ByteView bytes) {
    throw_if_cancelled(runtime_);
    if (header.size() < kHeaderSize) append(header, bytes.first(std::min(bytes.size(), kHeaderSize)));
    if (request.spill_offset) {
      spill_->write_at(*request.spill_offset + received, bytes);
    } else {
      std::ranges::copy(bytes, request.memory.get() + received);
    }
    while (!bytes.empty()) {
      const std::uint64_t run_end = run->offset + run->size;
      const ByteView piece = bytes.first(std::min(bytes.size(), run_end - received));
      hash.update(piece);
      received += piece.size();
      bytes = bytes.subspan(piece.size());
      if (received < run_end) break;
      blaming(request.key, check_run);
      ++run;
      const std::scoped_lock lock(mutex_);
      if (closing_) fail(ErrorClass::cancelled, "the download is no longer needed");
      request.verified = received;
      arrived_.notify_all();
    }
  };
  store_.get_range(request.key, request.range, receive);
}

ByteView RunFetcher::payload(std::uint32_t run, ByteRange range, std::uint64_t slot, Bytes& scratch) {
  const Request& request = *runs_[run].request;
  const std::uint64_t offset = runs_[run].offset + range.offset;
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
  if (!request.spill_offset) return {request.memory.get() + offset, range.size};
  scratch.resize(range.size);
  spill_->read_at(*request.spill_offset + offset, scratch);
  return scratch;
}

void RunFetcher::release(std::uint32_t run) {
  Request& request = *runs_[run].request;
  const std::scoped_lock lock(mutex_);
  if (--request.uses != 0 || request.spill_offset) return;
  request.memory.reset();
  in_memory_ -= request.range.size;
  room_.notify_all();
}

}  // namespace pulsepack
