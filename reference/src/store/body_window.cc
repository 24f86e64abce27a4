#include "store/body_window.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "store/settings.h"
#include "store/url.h"

namespace pulsepack {
namespace {

// "bytes FIRST-LAST/SIZE", where SIZE may be "*".
std::optional<BodyPlace> parse_content_range(std::string_view text) {
  constexpr std::string_view kUnit = "bytes ";
  const std::size_t dash = text.find('-');
  const std::size_t slash = text.find('/');
  if (!text.starts_with(kUnit) || slash == std::string_view::npos || dash > slash) return std::nullopt;
  const auto first = parse_decimal(text.substr(kUnit.size(), dash - kUnit.size()));
  const auto last = parse_decimal(text.substr(dash + 1, slash - dash - 1));
  const auto size = parse_decimal(text.substr(slash + 1));
  if (!first || !last || *last < *first || *last >= size.value_or(UINT64_MAX)) return std::nullopt;
  return BodyPlace{*first, size, *last + 1};
}

}  // namespace

std::optional<BodyPlace> place_of_body(const HttpResponse& head) {
  const std::string encoding = lower_case(head.header("content-encoding"));
  if (!encoding.empty() && encoding != "identity") {
    fail(ErrorClass::unavailable,
         "the server sends the object in the encoding {}; make it serve the bytes as stored",
         quote(encoding));
  }
  const auto length = parse_decimal(head.header("content-length"));
  // Some proxies send a range with the status 200, so Content-Range counts for more than the status.
  if (head.status != 206 && !head.headers.contains("content-range")) return BodyPlace{0, length};
  const auto place = parse_content_range(head.header("content-range"));
  if (place && length && *length != place->end - place->offset) return std::nullopt;
  return place;
}

void BodyWindow::begin(const HttpResponse& head) {
  if (std::exchange(begun_, true)) return;
  const auto place = place_of_body(head);
  // Without a Content-Range, the body is the whole object or just the part. Only its length can tell.
  const bool may_be_the_part =
      is_ranged_ && next_ > 0 && place && place->end == UINT64_MAX && place->object_size.value_or(0) < end_;
  misplaced_ = !place || place->offset > next_ || may_be_the_part;
  if (!misplaced_) place_ = *place;
}

bool BodyWindow::take(const HttpResponse& head, ByteView piece, const ByteSink& sink) {
  begin(head);
  if (misplaced_) return false;
  const std::uint64_t start = place_.offset;
  const std::uint64_t limit = std::min(end_, place_.end);
  place_.offset += piece.size();
  if (const std::uint64_t stop = std::min(place_.offset, limit); stop > next_) {
    const ByteView wanted = piece.subspan(next_ - start, stop - next_);
    next_ = stop;
    sink(wanted);
  }
  // A body that ends with the last wanted byte is read to its end, which keeps the connection open.
  return place_.offset <= limit;
}

void BodyWindow::finish(HttpResponse& response) {
  if (!response.succeeded() || (!begun_ && !response.fault.empty())) return;
  begin(response);
  if (misplaced_) {
    response.fault = "the server sent another range than the one asked for";
    return;
  }
  if (next_ == end_ || !response.fault.empty()) return;
  // Without a known size, a cut connection looks like the end of the object. The hash check catches that.
  const bool ends_the_object = place_.end == UINT64_MAX && (response.is_framed || end_ == UINT64_MAX);
  if (ends_the_object) place_.object_size = place_.offset;
  if (next_ < place_.object_size.value_or(UINT64_MAX)) response.fault = "the body ended early";
}

}  // namespace pulsepack
