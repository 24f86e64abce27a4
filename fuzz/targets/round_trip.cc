// The input is a byte each for the encoding, the compressor, the dtype and a count of repeats, and then a
// base and its XOR with the target, in equal halves. Every set of kernels must write the same delta file.
#include "checkpoint/safetensors.h"
#include "harness.h"
#include "in_memory.h"
#include "pipeline/delta_writer.h"

namespace pulsepack::fuzz {
namespace {

// One tensor if the data is a whole number of elements, and otherwise an opaque file.
MemoryCheckpoint checkpoint_of(const Dtype& dtype, ByteView data) {
  if (data.size() * 8 % dtype.bits != 0) return {{{"data"}}, {{data.begin(), data.end()}}};
  const TensorEntry tensor{"w", std::string(dtype.name), {data.size() * 8 / dtype.bits}, 0, 0, data.size()};
  Bytes file = safetensors_header({&tensor, 1});
  append(file, data);
  return {{{"data", FileKind::safetensors}}, {file}};
}

void check_delta_file(const Dtype& dtype, ByteView before, ByteView after, const EncodingOptions& options) {
  MemoryCheckpoint base = checkpoint_of(dtype, before);
  MemoryCheckpoint target = checkpoint_of(dtype, after);
  same_on_all_kernels([&] {
    Bytes delta;
    Workers workers(single_thread());
    write_delta(base, target, true, {.encoding = options}, workers,
                [&](ByteView part) { append(delta, part); });
    DeltaReader reader(source_of(delta), std::nullopt);
    require(text_of(patched_blocks(reader, base)).starts_with(text_of(after)), "patching gives the target");
    return delta;
  });
}

void fuzz_round_trip(ByteView input) {
  ByteReader reader(input);
  const EncodingOptions options{static_cast<Encoding>(reader.take_le<std::uint8_t>() % 5),
                                static_cast<Compressor>(reader.take_le<std::uint8_t>() % 3)};
  const Dtype& dtype = known_dtypes()[reader.take_le<std::uint8_t>() % known_dtypes().size()];
  const auto repeats = reader.take_le<std::uint8_t>();
  const ByteView pattern = reader.take(reader.rest().size() / 2);
  Bytes changed(pattern.begin(), pattern.end());
  for (std::uint8_t& byte : changed) byte ^= reader.take_le<std::uint8_t>();

  // Large blocks are slow, so few values ask for them. An odd count leaves the repeats unchanged.
  Bytes before(pattern.begin(), pattern.end());
  Bytes after = changed;
  for (int left = repeats < 240 ? 0 : 1 << (repeats - 240) / 2; left > 0 && after.size() < kMiB; --left) {
    append(before, pattern);
    append(after, repeats % 2 == 0 ? changed : pattern);
  }
  require_success([&] { check_delta_file(dtype, before, after, options); });
}

const Target kRoundTrip("round_trip", fuzz_round_trip);

}  // namespace
}  // namespace pulsepack::fuzz
