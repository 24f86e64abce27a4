// Calls each kernel of each set once, between marks that count_instructions.py finds in an emulator's trace.
#include <fmt/core.h>

#include <bit>
#include <functional>
#include <random>

#include "kernels/elements.h"
#include "kernels/kernel_set.h"

// The trace names each instruction's function.
extern "C" __attribute__((noinline)) void pulsepack_mark() { asm volatile(""); }

namespace pulsepack::bench {
namespace {

constexpr std::size_t kSize = 64 * kKiB;
constexpr ClassWindow kWindow{.width = 2, .exponent_bits = 8, .lowest = 112, .classes = kUsualClasses};

// Simulated BF16 weights, of which one in 500 changes.
struct Sample {
  Sample() {
    std::mt19937_64 random(1);
    std::normal_distribution<float> weight(0, 0.02F);
    for (std::uint32_t i = 0; i < kSize / 2; ++i) {
      const auto old = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(weight(random)) >> 16);
      const bool changes = random() % 500 == 0;
      set_element(base, i, old);
      set_element(block, i, static_cast<std::uint16_t>(old + (changes ? 1 : 0)));
      if (!changes) continue;
      positions.push_back(i);
      append(olds, ByteView(base).subspan(std::size_t{2} * i, 2));
      for (unsigned c = kWindow.class_of(old) + 1; c <= kMaxClasses; ++c) ++starts[c];
    }
  }

  Bytes base = Bytes(kSize);
  Bytes block = Bytes(kSize);
  std::vector<std::uint32_t> positions;
  Bytes olds;
  std::array<std::uint32_t, kMaxClasses + 1> starts{};
};

void call_each(const KernelSet& set, const Sample& sample) {
  const auto call = [&](std::string_view kernel, const std::function<void()>& work) {
    fmt::print("{} {} {}\n", set.name, kernel, kSize);
    pulsepack_mark();
    work();
    pulsepack_mark();
  };
  const ByteView base = sample.base;
  Bytes out(kSize);
  Bytes other(kSize);
  std::vector<std::uint32_t> indexes(kSize);
  RunningChecksums sums;
  SortedChanges sorted{.ranks = indexes, .olds = out, .news = other};
  std::array<IndexList, kMaxClasses> ranks;
  for (unsigned c = 0; c < kMaxClasses; ++c) {
    sorted.next[c] = sample.starts[c];
    ranks[c] = IndexList(indexes).subspan(sample.starts[c], sample.starts[c + 1] - sample.starts[c]);
  }
  const std::array planes{out.data(), out.data() + kSize / 2};

  call("find_changes", [&] { set.find_changes(base, sample.block, 2, indexes.data()); });
  call("find_and_checksum",
       [&] { set.find_and_checksum(base, sample.block, 2, indexes.data(), sums, nullptr); });
  call("sort_into_classes",
       [&] { set.sort_into_classes(base, kWindow, sample.positions, sample.olds, sample.olds, sorted); });
  call("select_in_classes", [&] { set.select_in_classes(base, kWindow, ranks.data(), nullptr); });
  call("checksum", [&] { set.checksum(base); });
  call("checksum_changed", [&] { set.checksum_changed(base, 2, sample.positions, sample.olds); });
  call("xor_bytes", [&] { set.xor_bytes(base, sample.block, out.data()); });
  call("copy_bytes", [&] { set.copy_bytes(base, out.data()); });
  call("split_planes", [&] { set.split_planes(base, {2, true}, planes.data()); });
  call("join_planes", [&] { set.join_planes(planes.data(), {2, true}, other); });
}

}  // namespace
}  // namespace pulsepack::bench

// NOLINTNEXTLINE(bugprone-exception-escape): an abort is as good a failure as any.
int main() {
  const pulsepack::bench::Sample sample;
  for (const pulsepack::KernelSet& set : pulsepack::available_kernels())
    pulsepack::bench::call_each(set, sample);
}
