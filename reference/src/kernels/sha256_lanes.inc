// SHA-256 of as many leaves, or other messages, as a vector has 32-bit lanes, one in each lane.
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

HWY_INLINE void compress_lanes(std::array<WordVector, 8>& state, const std::uint8_t* from, std::size_t stride) {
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

using LaneState = std::array<WordVector, 8>;
using LaneInputs = std::array<const std::uint8_t*, kLanes>;

// Hashes `size` bytes, which are whole blocks, of each of the first `count` inputs. The other lanes do idle work.
HWY_INLINE void advance_lanes(LaneState& state, const LaneInputs& inputs, std::size_t count, std::size_t size,
                   const std::uint8_t* upcoming) {
  // The blocks of leaves all fall in one set of the cache, and evict each other. So each is copied here first.
  alignas(64) std::array<std::array<std::uint8_t, kLanes * kShaBlockSize>, 2> gathered{};
  const auto gather = [&](std::size_t at) {
    std::uint8_t* const to = gathered[at / kShaBlockSize % 2].data();
    for (std::size_t lane = 0; lane < count; ++lane) {
      for (std::size_t part = 0; part < kShaBlockSize; part += kVectorSize)
        hn::Store(hn::LoadU(kBytes, inputs[lane] + at + part), kBytes, to + lane * kShaBlockSize + part);
      prefetch_far(inputs[lane], at + 4 * kShaBlockSize);
    }
  };
  gather(0);
  for (std::size_t at = 0; at < size; at += kShaBlockSize) {
    if (at + kShaBlockSize < size) gather(at + kShaBlockSize);
    if (upcoming != nullptr) fetch_upcoming(upcoming, at, count);
    compress_lanes(state, gathered[at / kShaBlockSize % 2].data(), kShaBlockSize);
  }
}

// Hashes `count` whole leaves.
void hash_lanes(const std::uint8_t* leaves, std::size_t count, Digest* out, const std::uint8_t* upcoming) {
  LaneState state;
  for (std::size_t i = 0; i < 8; ++i) state[i] = hn::Set(kWords, kShaInitialState[i]);
  LaneInputs inputs{};
  for (std::size_t lane = 0; lane < count; ++lane) inputs[lane] = leaves + lane * kLeafSize;
  advance_lanes(state, inputs, count, kLeafSize, upcoming);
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

#if HWY_TARGET <= HWY_AVX3
// Advances the messages until the shortest has no whole block left.
void advance_together(std::span<ShaMessage* const> messages) {
  std::array<std::array<std::uint32_t, kLanes>, 8> words{};
  LaneInputs inputs{};
  std::size_t size = SIZE_MAX;
  for (std::size_t lane = 0; lane < messages.size(); ++lane) {
    inputs[lane] = messages[lane]->rest.data();
    size = std::min(size, messages[lane]->rest.size() / kShaBlockSize * kShaBlockSize);
    for (std::size_t i = 0; i < 8; ++i) words[i][lane] = messages[lane]->state[i];
  }
  LaneState state;
  for (std::size_t i = 0; i < 8; ++i) state[i] = hn::LoadU(kWords, words[i].data());
  advance_lanes(state, inputs, messages.size(), size, nullptr);
  for (std::size_t i = 0; i < 8; ++i) hn::StoreU(state[i], kWords, words[i].data());
  for (std::size_t lane = 0; lane < messages.size(); ++lane) {
    messages[lane]->rest = messages[lane]->rest.subspan(size);
    for (std::size_t i = 0; i < 8; ++i) messages[lane]->state[i] = words[i][lane];
  }
}

// Needs the SHA instructions, which finish what the lanes leave.
void hash_messages_in_lanes(std::span<const ByteView> whole, std::span<Digest> out) {
  // With fewer lanes than this at work, the SHA instructions are faster.
  constexpr std::ptrdiff_t kFewestBusy = 10;
  std::vector<ShaMessage> messages;
  for (const ByteView message : whole) messages.push_back({message});
  const auto is_done = [](const ShaMessage* message) { return message->rest.size() < kShaBlockSize; };
  std::vector<ShaMessage*> waiting;
  for (ShaMessage& message : messages) waiting.push_back(&message);
  // The longest go first, so that the lanes end at about the same time.
  std::ranges::sort(waiting, {}, &ShaMessage::size);
  std::vector<ShaMessage*> busy;
  while (true) {
    std::erase_if(busy, is_done);
    for (; busy.size() < kLanes && !waiting.empty() && !is_done(waiting.back()); waiting.pop_back())
      busy.push_back(waiting.back());
    if (std::ssize(busy) < kFewestBusy) break;
    advance_together(busy);
  }
  finish_messages_sha_ni(messages, out);
}
#endif

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
