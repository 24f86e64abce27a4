// Where the bytes of a checkpoint's blocks come from.
#pragma once

#include "format/layout.h"

namespace pulsepack {

// read() may be called from many threads at once.
class BlockSource {
 public:
  virtual ~BlockSource() = default;

  // `scratch` is exactly as long as the block. The result is `scratch`, filled, or a view of memory that
  // the source already holds.
  virtual ByteView read(std::uint64_t block, MutableByteView scratch) = 0;
};

// A source that knows what it holds.
class Checkpoint : public BlockSource {
 public:
  virtual const Layout& layout() const = 0;

  // Throws `bad_checkpoint` if the bytes may have changed since the checkpoint was opened.
  virtual void check_unchanged() const {}
};

}  // namespace pulsepack
