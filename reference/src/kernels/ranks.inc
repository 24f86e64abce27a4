// Ranks within classes, and their inverse.
// Part of simd.cc, which includes it once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace pulsepack::HWY_NAMESPACE {
namespace {

template <typename T>
void sort_into_classes_as(ByteView base, ClassWindow window, ConstIndexList positions, ByteView olds,
                          ByteView news, SortedChanges out) {
  // Indexed by sign and exponent, so that a lookup needs only a shift.
  std::array<std::uint8_t, 512> class_of;
  for (unsigned i = 0; i < 2U << window.exponent_bits; ++i)
    class_of[i] = static_cast<std::uint8_t>(window.class_of_exponent(i & ((1U << window.exponent_bits) - 1)));
  const unsigned shift = window.exponent_shift();

  ClassTile tile;
  struct Class {
    ClassIndex index;
    std::uint32_t seen;  // members in earlier tiles
    std::uint32_t next;
  };
  std::array<Class, kMaxClasses> classes;
  for (unsigned c = 0; c < window.classes; ++c) classes[c] = {tile.index_of(c), 0, out.next[c]};
  std::uint32_t* const ranks = out.ranks.data();
  const MutableByteView sorted_olds = out.olds;
  const MutableByteView sorted_news = out.news;
  for (std::size_t i = 0, first = 0; i < positions.size(); first += kTileElements) {
    tile.build(base, first, window, nullptr);
    for (; i < positions.size() && positions[i] < first + kTileElements; ++i) {
      const std::uint32_t position = positions[i];
      const T old = element_at<T>(olds, i);
      Class& its = classes[class_of[std::size_t{old} >> shift]];
      const std::size_t word = position / 64 % kTileWords;
      // This counts the element itself.
      const auto in_word =
          static_cast<std::uint32_t>(hwy::PopCount(its.index.members_in(word) << (~position % 64)));
      const std::uint32_t at = its.next++;
      ranks[at] = its.seen + its.index.members_before(word) + in_word - 1;
      set_element(sorted_olds, at, old);
      set_element(sorted_news, at, element_at<T>(news, i));
    }
    for (unsigned c = 0; c < window.classes; ++c) classes[c].seen += classes[c].index.members();
  }
}

void sort_into_classes(ByteView base, ClassWindow window, ConstIndexList positions, ByteView olds,
                       ByteView news, SortedChanges out) {
  if (!fits_vectors(window))
    return portable_kernels().sort_into_classes(base, window, positions, olds, news, out);
  with_element_type(window.width, [=]<typename T>(T) {
    if constexpr (sizeof(T) <= 4) sort_into_classes_as<T>(base, window, positions, olds, news, out);
  });
}

template <bool WithPdep>
HWY_INLINE unsigned nth_bit(std::uint64_t word, unsigned n) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if constexpr (WithPdep) return static_cast<unsigned>(_tzcnt_u64(_pdep_u64(std::uint64_t{1} << n, word)));
#endif
  return select_bit(word, n);
}

// Converts `Count` ranks, from which `seen` is taken first. The binary searches are branch-free and
// interleaved, so that their latencies overlap.
template <bool WithPdep, std::size_t Count>
HWY_INLINE void select_abreast(ClassIndex index, std::uint32_t first, std::uint32_t seen,
                               std::uint32_t* ranks) {
  std::array<std::uint16_t, Count> wanted;
  std::array<std::size_t, Count> words{};
  for (std::size_t i = 0; i < Count; ++i) wanted[i] = static_cast<std::uint16_t>(ranks[i] - seen);
#pragma GCC unroll 8
  for (std::size_t half = kTileWords / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < Count; ++i) {
      const std::size_t further = words[i] + half;
      const bool is_before = wanted[i] < index.members_before(further);
      words[i] = __builtin_expect_with_probability(is_before, true, 0.5) ? words[i] : further;
    }
  }
  for (std::size_t i = 0; i < Count; ++i) {
    const unsigned bit =
        nth_bit<WithPdep>(index.members_in(words[i]), wanted[i] - index.members_before(words[i]));
    ranks[i] = first + static_cast<std::uint32_t>(64 * words[i]) + bit;
  }
}

// Converts those of `ranks` that fall in the tile, and returns how many do. `seen` members came before it.
template <bool WithPdep>
HWY_NOINLINE std::size_t select_in_tile(ClassIndex index, std::uint32_t first, std::uint32_t seen,
                                        IndexList ranks) {
  constexpr std::size_t kAbreast = 4;
  const std::uint32_t end = seen + index.members();
  std::size_t done = 0;
  for (; done + kAbreast <= ranks.size() && ranks[done + kAbreast - 1] < end; done += kAbreast)
    select_abreast<WithPdep, kAbreast>(index, first, seen, &ranks[done]);
  for (; done < ranks.size() && ranks[done] < end; ++done)
    select_abreast<WithPdep, 1>(index, first, seen, &ranks[done]);
  return done;
}

bool select_in_classes(ByteView base, ClassWindow window, const IndexList* ranks, std::uint8_t* copy) {
  if (!fits_vectors(window)) return portable_kernels().select_in_classes(base, window, ranks, copy);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const auto select = has_fast_pdep() ? select_in_tile<true> : select_in_tile<false>;
#else
  const auto select = select_in_tile<false>;
#endif
  const std::size_t elements = base.size() / window.width;
  ClassTile tile;
  std::array<std::uint32_t, kMaxClasses> seen{};
  std::array<IndexList, kMaxClasses> left;
  std::copy_n(ranks, window.classes, left.begin());
  for (std::uint32_t first = 0; first < elements; first += kTileElements) {
    tile.build(base, first, window, copy);
    for (unsigned c = 0; c < window.classes; ++c) {
      left[c] = left[c].subspan(select(tile.index_of(c), first, seen[c], left[c]));
      seen[c] += tile.index_of(c).members();
    }
  }
  const bool chose_padding = !ranks[0].empty() && ranks[0].back() >= elements;
  return !chose_padding && std::ranges::all_of(left, &IndexList::empty);
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
