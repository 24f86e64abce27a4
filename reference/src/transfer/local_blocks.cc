#include "transfer/local_blocks.h"

#include "kernels/checksum.h"
#include "pulsepack/error.h"

namespace pulsepack {

LocalBlocks survey_blocks(const Layout& target, const Spans& spans, BlockSource& source, Workers& workers) {
  LocalBlocks local{&source, std::vector<std::optional<std::uint64_t>>(target.block_count())};
  ProgressMeter meter(workers.runtime(), "checking local files", target.total_size());
  workers.pool().for_each(target.block_count(), [&](unsigned worker, std::uint64_t block) {
    const std::size_t size = target.place_of(block).size;
    meter.advance(size);
    if (!base_block_of(spans, block)) return;
    try {
      local.checksums[block] = checksum(source.read(block, workers.scratch(worker, size)));
    } catch (const Error&) {
      // An absent or short file is what a damaged copy looks like. The block is downloaded instead.
    }
  });
  return local;
}

}  // namespace pulsepack
