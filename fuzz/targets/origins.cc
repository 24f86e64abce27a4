// The input is taken as each of the texts that lead to an origin, and as a pulled directory's way back to it.
#include <unistd.h>

#include "base/text.h"
#include "checkpoint/state_folder.h"
#include "format/chain.h"
#include "format/origin.h"
#include "harness.h"
#include "in_memory.h"
#include "pipeline/way_back.h"
#include "store/hub_names.h"
#include "store/relative_paths.h"

namespace pulsepack::fuzz {
namespace {

bool stays_below(const std::string& path) { return path.empty() || is_relative_path("./" + path); }

void check_way_back(ByteView input) {
  // The file does not use its first byte.
  const std::size_t size = input.empty() ? 1 : 1 + input[0];
  MemoryCheckpoint held({{"w", FileKind::opaque}}, {Bytes(size)});
  // No checksum of real bytes is likely to turn up, and zero is.
  LocalBlocks blocks{&held};
  blocks.checksums.set(0, {});
  const fs::path directory = fs::temp_directory_path() / fmt::format("pulsepack-fuzz-{}", ::getpid());
  make_directories(state_folder_of(directory) / "to-origin");
  File::create(state_folder_of(directory) / "to-origin" / "0").write_at(0, input);
  const std::optional<ErrorClass> refusal = refusal_of([&] {
    Bytes scratch(size);
    WayBack(directory, blocks).read(0, scratch);
  });
  require(!refusal || refusal == ErrorClass::wrong_base, "a damaged way back is only a wrong base");
  discard(directory);
}

void fuzz_origins(ByteView input) {
  const std::string text(text_of(input));
  if (const std::optional<std::string> end = follow_path("lab/sweep/7", text, 1))
    require((*end + "/").starts_with("lab/") && stays_below(*end), "a path stays within its tree");
  require(is_pin_name(pin_name({}, text)) && is_tag_name(pin_name({}, text)), "any place gives a pin's name");
  parse_hub_commit(input);
  parse_hub_files(input);
  next_page_query(text);
  check_way_back(input);
  if (const std::optional<HubName> name = HubName::parse(text)) {
    require(
        stays_below(name->repository) && stays_below(name->revision) && stays_below(name->folder + "file"),
        "a name stays within its repository");
  }
}

const Target kOrigins("origins", fuzz_origins);

}  // namespace
}  // namespace pulsepack::fuzz
