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

std::uint64_t checksum(ByteView bytes) {
  RunningChecksum sum;
  const std::uint8_t* const secret = RunningChecksum::secret();
  const std::size_t end = RunningChecksum::size_in_rounds(bytes.size());
  for (std::size_t round = 0; round < end; round += RunningChecksum::kRoundSize) {
#pragma GCC unroll 4
    for (std::size_t column = 0; column < 64; column += kVectorSize) {
      LongVector values = hn::Zero(kLongs);
      LongVector products = values;
#pragma GCC unroll 4
      for (std::size_t line = 0; line < RunningChecksum::kRoundSize / 64; ++line) {
        const std::size_t at = 64 * line;
        if (column == 0) prefetch(bytes.data(), round + at + kLookAhead);
        const LongVector value = load_longs(&bytes[round + at + column]);
        values = values + value;
        products = products + keyed_product(value, load_longs(secret + 8 * line + column));
      }
      end_round(sum, column, values, products, secret);
    }
  }
  return sum.finish(bytes);
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
