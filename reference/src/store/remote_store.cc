#include "store/remote_store.h"

#include <algorithm>

#include "base/fail.h"
#include "store/body_window.h"
#include "store/object_rules.h"
#include "store/retries.h"

namespace pulsepack {
namespace {

// After this many answers at the wrong offset, the server is asked for the whole object instead.
constexpr unsigned kMisplacedAnswers = 2;
// The most that one PUT can write.
constexpr std::uint64_t kLargestObject = 5 * kGiB;

bool says_absent(const HttpResponse& response) { return response.status == 404 || response.status == 410; }

StoreCall read_call(const std::string& method, const std::string& key) {
  StoreCall call{.key = key, .request = {.method = method}};
  if (is_mutable_key(key)) call.request.headers = {{"cache-control", "no-cache"}, {"pragma", "no-cache"}};
  return call;
}

}  // namespace

unsigned RemoteStore::parallelism() const { return fetcher_.network().connections; }

HttpResponse RemoteStore::send_until_answered(const StoreCall& call) {
  return Retries(fetcher_, location()).until_answered([&] { return send(call); });
}

void RemoteStore::get_range(const std::string& key, ByteRange range, const ByteSink& sink) {
  check_range(key, range);
  download_object(key, sink, [&](const ByteSink& to) { download_range(key, range, to); });
}

void RemoteStore::download_range(const std::string& key, ByteRange range, const ByteSink& sink) {
  const std::uint64_t end = range.offset + range.size;
  std::uint64_t next = range.offset;
  unsigned misplaced = 0;
  for (Retries retries(fetcher_, location());;) {
    const bool is_ranged = misplaced < kMisplacedAnswers;
    BodyWindow window(next, end, is_ranged);
    StoreCall call = read_call("GET", key);
    if (is_ranged) call.request.headers["range"] = fmt::format("bytes={}-{}", next, end - 1);
    call.request.receiver = [&](const HttpResponse& head, ByteView piece) {
      return window.take(head, piece, sink);
    };
    HttpResponse response = send(call);
    window.finish(response);
    if (window.next() == end) return;
    if (response.status == 416 || window.object_size().value_or(end) < end) {
      if (!is_ranged) fail_too_short(*this, key, range);
      // A short object means a damaged store. Confirm that with a request without a range.
      misplaced = kMisplacedAnswers;
      next = window.next();
      continue;
    }
    if (!is_passing_fault(response)) {
      if (says_absent(response)) fail_absent(*this, key);
      fail_answer(call, response);
    }
    if (window.misplaced()) ++misplaced;
    if (window.next() > next) retries.note_progress();
    next = window.next();
    retries.wait_after(response);
  }
}

HttpResponse RemoteStore::fetch_whole(const std::string& key, std::uint64_t max_size,
                                      const std::string& etag) {
  Bytes bytes;
  std::string etag_of_bytes;
  std::size_t most_received = 0;
  for (Retries retries(fetcher_, location());;) {
    const std::size_t received = bytes.size();
    BodyWindow window(received, UINT64_MAX, received > 0);
    StoreCall call = read_call("GET", key);
    if (received > 0) call.request.headers["range"] = fmt::format("bytes={}-", received);
    if (received == 0 && !etag.empty()) call.request.headers["if-none-match"] = etag;
    const ByteSink keep = [&](ByteView piece) {
      const std::uint64_t size = std::max(window.next(), window.object_size().value_or(0));
      if (size > max_size) fail_too_large(*this, key, max_size);
      if (bytes.empty()) bytes.reserve(std::min(size, 128 * kMiB));
      append(bytes, piece);
    };
    call.request.receiver = [&](const HttpResponse& head, ByteView piece) {
      return window.take(head, piece, keep);
    };
    HttpResponse response = send(call);
    window.finish(response);

    const bool replaced = response.succeeded() && response.header("etag") != etag_of_bytes;
    if (received > 0 && (replaced || window.misplaced() || response.status == 416)) {
      bytes.clear();
      response.fault = "the download could not be resumed";
    } else if (response.succeeded()) {
      etag_of_bytes = response.header("etag");
    }
    if (!is_passing_fault(response)) {
      if (response.status == 304 && call.request.headers.contains("if-none-match")) return response;
      if (says_absent(response)) return {.status = 404};
      if (response.status != 200 && response.status != 206) fail_answer(call, response);
      return {.status = 200,
              .headers = std::move(response.headers),
              .body = std::move(bytes),
              .is_from_other_server = response.is_from_other_server};
    }
    if (bytes.size() > most_received) retries.note_progress();
    most_received = std::max(most_received, bytes.size());
    // Two states of a mutable object can share an ETag, so their bytes are never joined.
    if (is_mutable_key(key)) bytes.clear();
    retries.wait_after(response);
  }
}

std::optional<std::uint64_t> RemoteStore::size_of(const std::string& key) {
  check_key(key);
  return measure(key);
}

std::optional<std::uint64_t> RemoteStore::measure(const std::string& key) {
  return with_error_context(key, [&]() -> std::optional<std::uint64_t> {
    const HttpResponse response = send_until_answered(read_call("HEAD", key));
    if (says_absent(response)) return std::nullopt;
    const auto place = response.status == 200 ? place_of_body(response) : std::nullopt;
    if (place && place->object_size) return place->object_size;
    // Some servers refuse HEAD or leave the length out, and only the answer to a GET names an error's cause.
    return measure_by_get(key);
  });
}

std::optional<std::uint64_t> RemoteStore::measure_by_get(const std::string& key) {
  StoreCall call = read_call("GET", key);
  std::uint64_t size = 0;
  call.request.receiver = [&](const HttpResponse& head, ByteView piece) {
    const auto stated = place_of_body(head).value_or(BodyPlace{}).object_size;
    size = stated.value_or(size + piece.size());
    if (size > kLargestObject) fail_too_large(*this, key, kLargestObject);
    return !stated;
  };
  const HttpResponse response = Retries(fetcher_, location()).until_answered([&] {
    size = 0;
    return send(call);
  });
  if (says_absent(response)) return std::nullopt;
  if (response.status != 200) fail_answer(call, response);
  return size;
}

}  // namespace pulsepack
