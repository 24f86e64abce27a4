// The batch call: makes blocks on a device, and compares, ranks and hashes them there.
#pragma once

#include <functional>

#include "codec/changes.h"
#include "device/workspace.h"

namespace pulsepack {

enum class Listing {
  redo,       // positions and new values
  undo,       // and the old values
  to_encode,  // and all else that an encoder needs, if it does without classes
  ranked,     // and the ranks in the classes
};

struct BatchRequest {
  bool checksums = false;
  bool hashes = false;
  Listing listing = Listing::redo;
};

// One block of a batch.
struct BatchBlock {
  DeviceBlock recipe;
  std::optional<DeviceBlock> base;  // to compare it with
  std::uint32_t size = 0;
  ElementFormat format;

  // The results. A block that an edit does not fit is not made; the host then finds out why.
  bool is_made = true;
  DeviceAddress address = 0;
  DeviceAddress base_address = 0;
  ChecksumPair checksums;
  std::array<Digest, kLeavesPerBlock> leaves;
  // Set if there is a base, and the changes are smaller than the block.
  std::optional<Changes> changes;
  ByteView first_bytes;  // as many as the encoder is likely to look at

  // Fills `scratch` from the start of the block, or returns a view of other memory.
  ByteView read(MutableByteView scratch) const;
  // Has the block copied there when the batch ends, and `done` called then. False if it is another device.
  bool copy_later(const Device& device, DeviceAddress to, std::function<void()> done) const;

  // Set by run_batch() and copy_later().
  Device* maker = nullptr;
  mutable DeviceAddress copy_to = 0;
  mutable std::function<void()> on_copied;
};

// `edits` is what the blocks' recipes have put in the workspace's arena. Handles as many of the first blocks
// as there is room for, and returns their number, which is 0 only if the device is out of memory. The results
// are valid until the workspace is used again.
std::size_t run_batch(Workspace& workspace, ByteView edits, std::span<BatchBlock* const> blocks,
                      const BatchRequest& request);

// Makes the copies that were asked for.
void end_batch(Workspace& workspace, std::span<BatchBlock* const> blocks);

}  // namespace pulsepack
