// Each kind of object as JSON, for `inspect`.
#pragma once

#include "console.h"
#include "pulsepack/delta_file.h"

namespace pulsepack::cli {

// Any object but a delta file. It is checked as far as it can be without the rest of its store.
Json object_json(ByteView object, const std::optional<PublicKey>& trust);

// Reads and authenticates every frame.
Json delta_file_json(ByteSource source, const std::optional<PublicKey>& trust);

Json safetensors_json(const std::filesystem::path& file);

}  // namespace pulsepack::cli
