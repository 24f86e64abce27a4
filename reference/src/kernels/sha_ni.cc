// A round instruction waits for the one before it, so one message leaves the SHA unit half idle. Several
// messages, interleaved, fill it.
#include "kernels/x86.h"

#ifdef __x86_64__
#include <immintrin.h>

#include <algorithm>

#define PULSEPACK_SHA_NI __attribute__((target("sha,sse4.1")))

namespace pulsepack {
namespace {

// The state, in the order that the instructions want.
struct ShaStream {
  __m128i abef;
  __m128i cdgh;
};

PULSEPACK_SHA_NI __m128i load_quad(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}

PULSEPACK_SHA_NI __m128i swap_word_bytes(__m128i words) {
  return _mm_shuffle_epi8(words, _mm_set_epi64x(0x0c0d0e0f08090a0b, 0x0405060700010203));
}

// Stream s takes its block from `data[s] + at`.
template <std::size_t Streams>
PULSEPACK_SHA_NI __attribute__((always_inline)) inline void compress_streams(
    std::array<ShaStream, Streams>& streams, const std::array<const std::uint8_t*, Streams>& data,
    std::size_t at) {
  const std::array<ShaStream, Streams> before = streams;
  __m128i schedule[Streams][4];
#pragma GCC unroll 16
  for (std::size_t quad = 0; quad < 16; ++quad) {
#pragma GCC unroll 4
    for (std::size_t s = 0; s < Streams; ++s) {
      __m128i* recent = schedule[s];
      __m128i& words = recent[quad % 4];
      if (quad < 4) {
        words = swap_word_bytes(load_quad(data[s] + at + 16 * quad));
      } else {
        const __m128i last = recent[(quad + 3) % 4];
        words = _mm_sha256msg1_epu32(words, recent[(quad + 1) % 4]);
        words = _mm_add_epi32(words, _mm_alignr_epi8(last, recent[(quad + 2) % 4], 4));
        words = _mm_sha256msg2_epu32(words, last);
      }
      const __m128i input = _mm_add_epi32(words, load_quad(&kShaRoundConstants[4 * quad]));
      ShaStream& stream = streams[s];
      stream.cdgh = _mm_sha256rnds2_epu32(stream.cdgh, stream.abef, input);
      stream.abef = _mm_sha256rnds2_epu32(stream.abef, stream.cdgh, _mm_shuffle_epi32(input, 0x0E));
    }
  }
  for (std::size_t s = 0; s < Streams; ++s) {
    streams[s].abef = _mm_add_epi32(streams[s].abef, before[s].abef);
    streams[s].cdgh = _mm_add_epi32(streams[s].cdgh, before[s].cdgh);
  }
}

constexpr std::size_t kMostStreams = 4;

// A message that is being hashed.
struct Lane {
  ShaStream state;
  ByteView rest;
  std::uint64_t size;
  Digest* out;
};

PULSEPACK_SHA_NI Lane start_lane(const ShaMessage& message, Digest* out) {
  const __m128i dcba = _mm_shuffle_epi32(load_quad(message.state.data()), 0x1B);
  const __m128i hgfe = _mm_shuffle_epi32(load_quad(&message.state[4]), 0x1B);
  return {{_mm_unpackhi_epi64(hgfe, dcba), _mm_unpacklo_epi64(hgfe, dcba)}, message.rest, message.size, out};
}

// Takes `size` bytes, which are whole blocks, off each lane. Meanwhile it fetches as many of `upcoming`.
template <std::size_t Streams>
PULSEPACK_SHA_NI void advance(Lane* lanes, std::size_t size, ByteView& upcoming) {
  std::array<ShaStream, Streams> streams;
  std::array<const std::uint8_t*, Streams> data;
  for (std::size_t s = 0; s < Streams; ++s) {
    streams[s] = lanes[s].state;
    data[s] = lanes[s].rest.data();
  }
  const std::size_t fetched = std::min(size, upcoming.size() / Streams / kShaBlockSize * kShaBlockSize);
  const std::uint8_t* const ahead = upcoming.data();
  for (std::size_t at = 0; at < size; at += kShaBlockSize) {
    if (at < fetched) fetch_upcoming(ahead, at, Streams);
    compress_streams(streams, data, at);
  }
  upcoming = upcoming.subspan(fetched * Streams);
  for (std::size_t s = 0; s < Streams; ++s) {
    lanes[s].state = streams[s];
    lanes[s].rest = lanes[s].rest.subspan(size);
  }
}

// For a lane with less than a block left. The padding is a one bit, zeros, and the big-endian length in bits.
PULSEPACK_SHA_NI void finish_lane(Lane lane, std::size_t label_size) {
  std::array<std::uint8_t, 2 * kShaBlockSize> ending{};
  std::ranges::copy(lane.rest, ending.begin());
  const std::size_t used = lane.rest.size() + label_size;
  const std::size_t size = used + 9 <= kShaBlockSize ? kShaBlockSize : ending.size();
  ending[used] = 0x80;
  store_le(&ending[size - 8], __builtin_bswap64(8 * (lane.size + label_size)));
  lane.rest = ending;
  ByteView nothing;
  advance<1>(&lane, size, nothing);
  const __m128i abcd = _mm_shuffle_epi32(_mm_unpackhi_epi64(lane.state.cdgh, lane.state.abef), 0x1B);
  const __m128i efgh = _mm_shuffle_epi32(_mm_unpacklo_epi64(lane.state.cdgh, lane.state.abef), 0x1B);
  auto* digest = reinterpret_cast<__m128i*>(lane.out->bytes.data());
  _mm_storeu_si128(digest, swap_word_bytes(abcd));
  _mm_storeu_si128(digest + 1, swap_word_bytes(efgh));
}

// Hashes message(0), message(1) and so on, each followed by `label_size` zeros.
template <typename Message>
void hash_in_lanes(const Message& message, std::span<Digest> out, std::size_t label_size, ByteView upcoming) {
  constexpr std::array kAdvance{advance<1>, advance<2>, advance<3>, advance<4>};
  std::array<Lane, kMostStreams> lanes;
  std::size_t busy = 0;
  for (std::size_t next = 0; busy > 0 || next < out.size();) {
    // If five messages are left, hash three and then two, so that none runs alone.
    const std::size_t wanted = busy + out.size() - next == kMostStreams + 1 ? kMostStreams - 1 : kMostStreams;
    for (; busy < wanted && next < out.size(); ++next) lanes[busy++] = start_lane(message(next), &out[next]);
    std::size_t shortest = SIZE_MAX;
    for (std::size_t s = 0; s < busy; ++s) shortest = std::min(shortest, lanes[s].rest.size());
    kAdvance[busy - 1](lanes.data(), shortest - shortest % kShaBlockSize, upcoming);
    for (std::size_t s = busy; s-- > 0;) {
      if (lanes[s].rest.size() >= kShaBlockSize) continue;
      finish_lane(lanes[s], label_size);
      lanes[s] = lanes[--busy];
    }
  }
}

}  // namespace

void hash_leaves_sha_ni(ByteView bytes, std::span<Digest> out, ByteView upcoming) {
  const auto leaf = [bytes](std::size_t i) {
    return ShaMessage{bytes.subspan(i * kLeafSize, std::min(kLeafSize, bytes.size() - i * kLeafSize))};
  };
  hash_in_lanes(leaf, out, 1, upcoming);
}

void hash_messages_sha_ni(std::span<const ByteView> messages, std::span<Digest> out) {
  hash_in_lanes([messages](std::size_t i) { return ShaMessage{messages[i]}; }, out, 0, {});
}

void finish_messages_sha_ni(std::span<const ShaMessage> messages, std::span<Digest> out) {
  hash_in_lanes([messages](std::size_t i) { return messages[i]; }, out, 0, {});
}

}  // namespace pulsepack
#endif
