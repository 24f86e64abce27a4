// The digests of a checkpoint on disk.
#pragma once

#include "pulsepack/options.h"

namespace pulsepack {

// The weights digest covers only safetensors files. A notice names the weights that it leaves out.
PULSEPACK_API Digests digest_checkpoint(const std::filesystem::path& checkpoint,
                                        const InputOptions& input = {}, const Runtime& runtime = {},
                                        DigestScheme scheme = DigestScheme::sha256);

// False for the weights digest that all checkpoints without safetensors share.
PULSEPACK_API bool covers_tensors(const Digests& digests);

// The PULSE paper's digest: SHA-256 of the bytes of all tensors, in order of name. Throws `usage` if there
// are none.
PULSEPACK_API Digest flat_digest(const std::filesystem::path& checkpoint, const InputOptions& input = {},
                                 const Runtime& runtime = {});

}  // namespace pulsepack
