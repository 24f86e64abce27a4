// Picks the wanted bytes of an object out of one response, whichever part of the object the server sent.
#pragma once

#include <optional>

#include "pulsepack/store.h"
#include "store/http.h"

namespace pulsepack {

// Where a response's body lies in the object.
struct BodyPlace {
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> object_size;
  std::uint64_t end = UINT64_MAX;
};

// Empty if a successful response does not say. Throws `unavailable` for a body in a content encoding.
std::optional<BodyPlace> place_of_body(const HttpResponse& head);

class BodyWindow {
 public:
  // Wants the bytes from `next` up to `end`. `is_ranged` says whether the request names that range.
  BodyWindow(std::uint64_t next, std::uint64_t end, bool is_ranged)
      : next_(next), end_(end), is_ranged_(is_ranged) {}

  // Gives `sink` the wanted part of `piece`. False once the rest of the body is of no use.
  bool take(const HttpResponse& head, ByteView piece, const ByteSink& sink);
  // Call at the end of the response. Sets a fault on it unless all wanted bytes came, or the object ended.
  void finish(HttpResponse& response);

  std::uint64_t next() const { return next_; }
  // Whether the body began after the first wanted byte, or at no stated place.
  bool misplaced() const { return misplaced_; }
  std::optional<std::uint64_t> object_size() const { return place_.object_size; }

 private:
  void begin(const HttpResponse& head);

  std::uint64_t next_;
  std::uint64_t end_;
  bool is_ranged_;
  bool begun_ = false;
  bool misplaced_ = false;
  BodyPlace place_;  // its offset moves on with each piece
};

}  // namespace pulsepack
