// The digests of a checkpoint on disk.
#pragma once

#include "pulsepack/options.h"

namespace pulsepack {

PULSEPACK_API Digests digest_checkpoint(const std::filesystem::path& checkpoint,
                                        const InputOptions& input = {}, const Runtime& runtime = {});

// The PULSE paper's digest: SHA-256 of the bytes of all tensors, in order of name.
PULSEPACK_API Digest flat_digest(const std::filesystem::path& checkpoint, const InputOptions& input = {},
                                 const Runtime& runtime = {});

}  // namespace pulsepack
