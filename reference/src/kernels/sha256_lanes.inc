// SHA-256 of as many leaves as a vector has 32-bit lanes, one in each lane.
// Part of simd.cc, which includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace pulsepack::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<std::uint32_t, ByteTag> kWords;
constexpr std::size_t kLanes = kVectorSize / 4;
using WordVector = hn::Vec<decltype(kWords)>;

// Fills each 16-byte part of a vector from its own place, `stride` bytes after the last.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_parts(Tag tag, const std::uint8_t* from, std::size_t stride) {
  constexpr std::size_t kParts = hn::MaxLanes(Tag()) / 16;
  if constexpr (kParts == 1) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_parts(half, from + kParts / 2 * stride, stride),
                       load_parts(half, from, stride));
  }
}

// Sets words[0..3] to four big-endian words of every lane's message. Lane i reads at `from + i * stride`.
HWY_INLINE void load_four_words(const std::uint8_t* from, std::size_t stride, WordVector* words) {
  alignas(16) static constexpr std::array<std::uint8_t, 16> kSwap{3,  2,  1, 0, 7,  6,  5,  4,
                                                                  11, 10, 9, 8, 15, 14, 13, 12};
  for (std::size_t row = 0; row < 4; ++row) {
    const ByteVector bytes = load_parts(kBytes, from + row * stride, 4 * stride);
    words[row] = hn::BitCast(kWords, hn::TableLookupBytes(bytes, hn::LoadDup128(kBytes, kSwap.data())));
  }
  // Two perfect shuffles transpose each 4 x 4 part.
  for (int pass = 0; pass < 2; ++pass) {
    const std::array<WordVector, 4> rows{words[0], words[1], words[2], words[3]};
    for (std::size_t j = 0; j < 2; ++j) {
      words[2 * j] = hn::InterleaveLower(kWords, rows[j], rows[j + 2]);
      words[2 * j + 1] = hn::InterleaveUpper(kWords, rows[j], rows[j + 2]);
    }
  }
}

template <int A, int B, int C>
HWY_INLINE WordVector big_sigma(WordVector x) {
  return hn::Xor(hn::Xor(hn::RotateRight<A>(x), hn::RotateRight<B>(x)), hn::RotateRight<C>(x));
}

template <int A, int B, int C>
HWY_INLINE WordVector small_sigma(WordVector x) {
  return hn::Xor(hn::Xor(hn::RotateRight<A>(x), hn::RotateRight<B>(x)), hn::ShiftRight<C>(x));
}

void compress_lanes(std::array<WordVector, 8>& state, const std::uint8_t* from, std::size_t stride) {
  std::array<WordVector, 16> w;
  for (std::size_t i = 0; i < 16; i += 4) load_four_words(from + 4 * i, stride, &w[i]);
  std::array<WordVector, 8> v = state;
  for (std::size_t first = 0; first < 64; first += 16) {
#pragma GCC unroll 16
    for (std::size_t t = 0; t < 16; ++t) {
      if (first > 0) {
        w[t] = w[t] + small_sigma<7, 18, 3>(w[(t + 1) % 16]) + w[(t + 9) % 16] +
               small_sigma<17, 19, 10>(w[(t + 14) % 16]);
      }
      // Rotating the indexes each round saves moving the values.
      const WordVector a = v[(16 - t) % 8];
      const WordVector b = v[(17 - t) % 8];
      const WordVector c = v[(18 - t) % 8];
      WordVector& d = v[(19 - t) % 8];
      const WordVector e = v[(20 - t) % 8];
      const WordVector f = v[(21 - t) % 8];
      const WordVector g = v[(22 - t) % 8];
      WordVector& h = v[(23 - t) % 8];
      const WordVector sum = h + w[t] + hn::Set(kWords, kShaRoundConstants[first + t]) + (g ^ (e & (f ^ g))) +
                             big_sigma<6, 11, 25>(e);
      d = d + sum;
      h = sum + big_sigma<2, 13, 22>(a) + (b ^ ((a ^ b) & (b ^ c)));
    }
  }
  for (std::size_t i = 0; i < 8; ++i) state[i] = state[i] + v[i];
}

// Hashes `count` whole leaves. The lanes past them do idle work.
void hash_lanes(const std::uint8_t* leaves, std::size_t count, Digest* out, const std::uint8_t* upcoming) {
  std::array<WordVector, 8> state;
  for (std::size_t i = 0; i < 8; ++i) state[i] = hn::Set(kWords, kShaInitialState[i]);
  // The lanes' blocks all fall in one set of the cache, and evict each other. So each is copied here first.
  alignas(64) std::array<std::array<std::uint8_t, kLanes * kShaBlockSize>, 2> gathered{};
  const auto gather = [&](std::size_t at) {
    std::uint8_t* const to = gathered[at / kShaBlockSize % 2].data();
    for (std::size_t lane = 0; lane < count; ++lane) {
      for (std::size_t part = 0; part < kShaBlockSize; part += kVectorSize)
        hn::Store(hn::LoadU(kBytes, leaves + lane * kLeafSize + at + part), kBytes,
                  to + lane * kShaBlockSize + part);
      prefetch_far(leaves, lane * kLeafSize + at + 4 * kShaBlockSize);
    }
  };
  gather(0);
  for (std::size_t at = 0; at < kLeafSize; at += kShaBlockSize) {
    if (at + kShaBlockSize < kLeafSize) gather(at + kShaBlockSize);
    if (upcoming != nullptr) fetch_upcoming(upcoming, at, count);
    compress_lanes(state, gathered[at / kShaBlockSize % 2].data(), kShaBlockSize);
  }
  compress_lanes(state, kLeafTrailer.data(), 0);
  for (std::size_t i = 0; i < 8; ++i) {
    std::array<std::uint32_t, kLanes> words;
    hn::StoreU(state[i], kWords, words.data());
    for (std::size_t lane = 0; lane < count; ++lane)
      store_le(&out[lane].bytes[4 * i], __builtin_bswap32(words[lane]));
  }
}

void hash_leaves_in_lanes(ByteView bytes, std::span<Digest> out, ByteView upcoming) {
  // A vector that is half full is still faster than hashing the leaves one by one.
  while (bytes.size() >= kLanes / 2 * kLeafSize) {
    const std::size_t count = std::min(bytes.size() / kLeafSize, kLanes);
    const bool fetches = upcoming.size() >= count * kLeafSize;
    hash_lanes(bytes.data(), count, out.data(), fetches ? upcoming.data() : nullptr);
    bytes = bytes.subspan(count * kLeafSize);
    out = out.subspan(count);
    if (fetches) upcoming = upcoming.subspan(count * kLeafSize);
  }
  const bool leaves_many = kLanes == 16 && has_sha_instructions();
  (leaves_many ? hash_leaves_sha_ni : portable_kernels().hash_leaves)(bytes, out, upcoming);
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
