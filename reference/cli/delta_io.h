// What the verbs that handle delta files share.
#pragma once

#include "console.h"
#include "pulsepack/delta_file.h"

namespace pulsepack::cli {

// Reads a file, a pipe, or standard input for "-", and notices a stop request while it waits.
ByteSource open_stream(const std::string& path, const Runtime& runtime);

Json delta_summary_json(const DeltaSummary& summary, const std::string& path);

}  // namespace pulsepack::cli
