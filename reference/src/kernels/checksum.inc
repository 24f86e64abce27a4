// The rounds of XXH3, in vectors.
// Part of simd.cc, which includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace pulsepack::HWY_NAMESPACE {
namespace {

constexpr std::size_t kLookAhead = 2048;

HWY_INLINE LongVector load_longs(const std::uint8_t* from) {
  return hn::BitCast(kLongs, hn::LoadU(kBytes, from));
}

HWY_INLINE LongVector multiply_low_halves(LongVector a, LongVector b) {
  const hn::Repartition<std::uint32_t, ByteTag> halves;
  return hn::MulEven(hn::BitCast(halves, a), hn::BitCast(halves, b));
}

HWY_INLINE LongVector keyed_product(LongVector value, LongVector key) {
  const LongVector keyed = value ^ key;
  return multiply_low_halves(keyed, hn::ShiftRight<32>(keyed));
}

// Ends a round for the accumulators that take the bytes at `column` of each stripe.
HWY_INLINE void end_round(RunningChecksum& sum, std::size_t column, LongVector values, LongVector products,
                          const std::uint8_t* secret) {
  std::uint64_t* const accumulators = &sum.accumulators[column / 8];
  LongVector total = hn::LoadU(kLongs, accumulators) + products + hn::Shuffle01(values);
  total = total ^ hn::ShiftRight<47>(total) ^ load_longs(secret + RunningChecksum::kScrambleKey + column);
  const LongVector prime = hn::Set(kLongs, RunningChecksum::kPrime32);
  const LongVector high = multiply_low_halves(hn::ShiftRight<32>(total), prime);
  hn::StoreU(multiply_low_halves(total, prime) + hn::ShiftLeft<32>(high), kLongs, accumulators);
}

// Also prefetches the same number of bytes, from a fixed distance past `ahead`.
HWY_INLINE void add_rounds(RunningChecksum& sum, ByteView rounds, const std::uint8_t* ahead,
                           const std::uint8_t* secret) {
  for (std::size_t round = 0; round < rounds.size(); round += RunningChecksum::kRoundSize) {
#pragma GCC unroll 4
    for (std::size_t column = 0; column < 64; column += kVectorSize) {
      LongVector values = hn::Zero(kLongs);
      LongVector products = values;
#pragma GCC unroll 4
      for (std::size_t line = 0; line < RunningChecksum::kRoundSize / 64; ++line) {
        const std::size_t at = round + 64 * line;
        if (column == 0) prefetch(ahead, at + kLookAhead);
        const LongVector value = load_longs(&rounds[at + column]);
        values = values + value;
        products = products + keyed_product(value, load_longs(secret + 8 * line + column));
      }
      end_round(sum, column, values, products, secret);
    }
  }
}

Xxh3 checksum(ByteView bytes) {
  RunningChecksum sum;
  add_rounds(sum, bytes.first(RunningChecksum::size_in_rounds(bytes.size())), bytes.data(),
             RunningChecksum::secret());
  return sum.finish(bytes, bytes.size());
}

// Builds the changed block one piece at a time, so that it stays in the L1 cache.
template <typename T>
Xxh3 checksum_changed_as(ByteView base, ConstIndexList positions, ByteView values) {
  constexpr std::size_t kPieceSize = 2 * RunningChecksum::kRoundSize;
  const std::uint8_t* const secret = RunningChecksum::secret();
  alignas(64) std::array<std::uint8_t, 2 * kPieceSize> piece;
  std::size_t at = 0;
  std::size_t done = 0;
  const auto change_piece = [&](std::size_t size) {
    for (; done < positions.size() && positions[done] < (at + size) / sizeof(T); ++done)
      set_element(piece, positions[done] - at / sizeof(T), element_at<T>(values, done));
  };
  RunningChecksum sum;
  for (; base.size() - at > piece.size(); at += kPieceSize) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kPieceSize; i += kVectorSize)
      hn::Store(hn::LoadU(kBytes, &base[at + i]), kBytes, &piece[i]);
    change_piece(kPieceSize);
    add_rounds(sum, ByteView(piece).first(kPieceSize), &base[at + kPieceSize], secret);
  }
  const ByteView ending = ByteView(piece).first(base.size() - at);
  std::ranges::copy(base.subspan(at), piece.begin());
  change_piece(ending.size());
  add_rounds(sum, ending.first(RunningChecksum::size_in_rounds(ending.size())), ending.data(), secret);
  return sum.finish(ending, base.size());
}

Xxh3 checksum_changed(ByteView base, unsigned width, ConstIndexList positions, ByteView values) {
  return with_element_type(width,
                           [=]<typename T>(T) { return checksum_changed_as<T>(base, positions, values); });
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
