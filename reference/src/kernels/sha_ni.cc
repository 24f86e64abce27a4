// A round instruction waits for the one before it, so one message leaves the SHA unit half idle. Several
// leaves, interleaved, fill it.
#include "kernels/x86.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "kernels/portable.h"
#include "kernels/sha256_groups.h"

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

// Stream s takes its block from `data + s * stride`.
template <std::size_t Streams>
PULSEPACK_SHA_NI __attribute__((always_inline)) inline void compress_streams(
    std::array<ShaStream, Streams>& streams, const std::uint8_t* data, std::size_t stride) {
  const std::array<ShaStream, Streams> before = streams;
  __m128i schedule[Streams][4];
#pragma GCC unroll 16
  for (std::size_t quad = 0; quad < 16; ++quad) {
#pragma GCC unroll 4
    for (std::size_t s = 0; s < Streams; ++s) {
      __m128i* recent = schedule[s];
      __m128i& words = recent[quad % 4];
      if (quad < 4) {
        words = swap_word_bytes(load_quad(data + s * stride + 16 * quad));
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

template <std::size_t Streams>
PULSEPACK_SHA_NI void hash_interleaved(const std::uint8_t* leaves, Digest* out,
                                       const std::uint8_t* upcoming) {
  const __m128i dcba = _mm_shuffle_epi32(load_quad(kShaInitialState.data()), 0x1B);
  const __m128i hgfe = _mm_shuffle_epi32(load_quad(&kShaInitialState[4]), 0x1B);
  std::array<ShaStream, Streams> streams;
  streams.fill({_mm_unpackhi_epi64(hgfe, dcba), _mm_unpacklo_epi64(hgfe, dcba)});

  for (std::size_t at = 0; at < kLeafSize; at += kShaBlockSize) {
    fetch_upcoming(upcoming, at, Streams);
    compress_streams(streams, leaves + at, kLeafSize);
  }
  compress_streams(streams, kLeafTrailer.data(), 0);

  for (const ShaStream& stream : streams) {
    const __m128i abcd = _mm_shuffle_epi32(_mm_unpackhi_epi64(stream.cdgh, stream.abef), 0x1B);
    const __m128i efgh = _mm_shuffle_epi32(_mm_unpacklo_epi64(stream.cdgh, stream.abef), 0x1B);
    auto* digest = reinterpret_cast<__m128i*>(out++->bytes.data());
    _mm_storeu_si128(digest, swap_word_bytes(abcd));
    _mm_storeu_si128(digest + 1, swap_word_bytes(efgh));
  }
}

}  // namespace

void hash_leaves_sha_ni(ByteView bytes, std::span<Digest> out, ByteView upcoming) {
  const auto in_pairs = [](ByteView rest, std::span<Digest> rest_out, ByteView rest_upcoming) {
    hash_leaf_groups(rest, rest_out, rest_upcoming, 2, hash_interleaved<2>, portable_kernels().hash_leaves);
  };
  hash_leaf_groups(bytes, out, upcoming, 4, hash_interleaved<4>, in_pairs);
}

}  // namespace pulsepack
#endif
