#include "transfer/local_blocks.h"

#include "kernels/checksum.h"
#include "pulsepack/error.h"

namespace pulsepack {

LocalBlocks survey_blocks(const Layout& target, const Spans& spans, BlockSource& source, Workers& workers) {
  Spans blocks;  // from a position in the survey to a block
  std::uint64_t block_count = 0;
  std::uint64_t total_size = 0;
  for (const Span& span : spans) {
    append_span(blocks, {block_count, span.count, span.first});
    block_count += span.count;
    for (std::uint64_t i = 0; i < span.count; ++i) total_size += target.place_of(span.first + i).size;
  }
  LocalBlocks local{&source};
  std::mutex mutex;
  ProgressMeter meter(workers.runtime(), "checking local files", total_size);
  workers.pool().for_each(block_count, [&](unsigned worker, std::uint64_t position) {
    const std::uint64_t block = base_block_of(blocks, position).value();
    const std::size_t size = target.place_of(block).size;
    meter.advance(size);
    try {
      const std::uint64_t sum = checksum(source.read(block, workers.scratch(worker, size)));
      const std::scoped_lock lock(mutex);
      local.checksums[block] = sum;
    } catch (const Error&) {
      // An absent or short file is what a damaged copy looks like. The block is downloaded instead.
    }
  });
  return local;
}

}  // namespace pulsepack
