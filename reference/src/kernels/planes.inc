// Cutting elements of two or four bytes into planes, and back.
// Part of simd.cc, which includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace pulsepack::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE ByteVector rotate_elements(ByteVector bytes, int left) {
  const auto elements = hn::BitCast(hn::Repartition<T, ByteTag>(), bytes);
  constexpr int kBits = 8 * sizeof(T);
  return hn::BitCast(kBytes, hn::Or(hn::ShiftLeftSame(elements, left),
                                    hn::ShiftRightSame(elements, (kBits - left) % kBits)));
}

// Both return how many elements they dealt with: whole vectors of them.
template <typename T>
std::size_t split_vectors(ByteView elements, bool rotated, std::uint8_t* const* planes) {
  std::size_t i = 0;
  for (; (i + kVectorSize) * sizeof(T) <= elements.size(); i += kVectorSize) {
    // GCC cannot construct NEON vectors inside a std::array, which is compiled for another target.
    ByteVector rows[sizeof(T)];
    for (std::size_t j = 0; j < sizeof(T); ++j) {
      rows[j] =
          rotate_elements<T>(hn::LoadU(kBytes, &elements[i * sizeof(T) + j * kVectorSize]), rotated ? 1 : 0);
    }
    // Each pass puts the even bytes of all rows before the odd ones.
    for (std::size_t pass = 1; pass < sizeof(T); pass *= 2) {
      ByteVector mixed[sizeof(T)];
      for (std::size_t j = 0; j < sizeof(T); ++j) mixed[j] = rows[j];
      for (std::size_t j = 0; j < sizeof(T) / 2; ++j) {
        rows[j] = hn::ConcatEven(kBytes, mixed[2 * j + 1], mixed[2 * j]);
        rows[j + sizeof(T) / 2] = hn::ConcatOdd(kBytes, mixed[2 * j + 1], mixed[2 * j]);
      }
    }
    for (std::size_t j = 0; j < sizeof(T); ++j) hn::StoreU(rows[j], kBytes, planes[j] + i);
  }
  return i;
}

template <typename T>
std::size_t join_vectors(const std::uint8_t* const* planes, bool rotated, MutableByteView elements) {
  const hn::Repartition<T, ByteTag> wide;
  const hn::Repartition<hwy::MakeSigned<T>, ByteTag> promoted;
  const hn::Rebind<std::uint8_t, decltype(wide)> narrow;
  std::size_t i = 0;
  for (; i * sizeof(T) + kVectorSize <= elements.size(); i += hn::Lanes(wide)) {
    auto joined = hn::Zero(wide);
    for (std::size_t j = sizeof(T); j-- > 0;) {
      const auto plane = hn::BitCast(wide, hn::PromoteTo(promoted, hn::LoadU(narrow, planes[j] + i)));
      joined = hn::Or(hn::ShiftLeft<8>(joined), plane);
    }
    const int left = rotated ? 8 * sizeof(T) - 1 : 0;
    hn::StoreU(rotate_elements<T>(hn::BitCast(kBytes, joined), left), kBytes, &elements[i * sizeof(T)]);
  }
  return i;
}

template <typename Byte>
std::array<Byte*, 8> planes_from(Byte* const* planes, unsigned width, std::size_t first) {
  std::array<Byte*, 8> rest{};
  for (unsigned j = 0; j < width; ++j) rest[j] = planes[j] + first;
  return rest;
}

void split_planes(ByteView elements, PlaneFormat format, std::uint8_t* const* planes) {
  std::size_t done = 0;
  if (format.width == 2) done = split_vectors<std::uint16_t>(elements, format.rotated, planes);
  if (format.width == 4) done = split_vectors<std::uint32_t>(elements, format.rotated, planes);
  portable_kernels().split_planes(elements.subspan(done * format.width), format,
                                  planes_from(planes, format.width, done).data());
}

void join_planes(const std::uint8_t* const* planes, PlaneFormat format, MutableByteView elements) {
  std::size_t done = 0;
  if (format.width == 2) done = join_vectors<std::uint16_t>(planes, format.rotated, elements);
  if (format.width == 4) done = join_vectors<std::uint32_t>(planes, format.rotated, elements);
  portable_kernels().join_planes(planes_from(planes, format.width, done).data(), format,
                                 elements.subspan(done * format.width));
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
