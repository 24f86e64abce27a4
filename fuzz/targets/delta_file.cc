// The input is a byte for wants_resealing(), and a bundle of a delta file and then the files of its base.
#include <algorithm>

#include "base/fail.h"
#include "harness.h"
#include "in_memory.h"
#include "reseal.h"

namespace pulsepack::fuzz {
namespace {

void fuzz_delta_file(ByteView input) {
  ByteReader fields(input);
  const bool reseal = wants_resealing(fields.take_le<std::uint8_t>());
  const std::vector<NamedBytes> files = unbundle(fields.rest());
  if (files.empty()) fail(ErrorClass::usage, "there is no delta file");
  const Sealed delta = reseal ? reseal_delta_file(files[0].bytes) : Sealed{files[0].bytes};

  DeltaReader reader(source_of(delta.bytes), delta.trust);
  std::vector<Bytes> contents;
  for (const FileEntry& listed : reader.base_files()) {
    const auto file = std::ranges::find(files, listed.path, &NamedBytes::name);
    const Bytes& bytes = file != files.end() ? file->bytes : files.back().bytes;
    contents.push_back(listed.kind == FileKind::empty_directory ? Bytes() : bytes);
  }
  MemoryCheckpoint base(reader.base_files(), std::move(contents));
  patched_blocks(reader, base);
}

const Target kDeltaFile("delta_file", fuzz_delta_file);

}  // namespace
}  // namespace pulsepack::fuzz
