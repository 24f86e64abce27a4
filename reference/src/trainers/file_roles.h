// What a file in a trainer's folder is for, by its name.
#pragma once

#include <string_view>

namespace pulsepack {

enum class FileRole {
  log,      // logs, metrics and pictures, which may grow at any time
  setting,  // configuration, tokenizers, scripts and markers
  state,    // the optimizer, the scheduler, the data loader: of no use without weights
  weights,
  other,  // an unknown format, which may be weights
};

// `path` is relative to the checkpoint.
FileRole role_of(std::string_view path);

// A name that a trainer uses until a save is complete.
bool is_temporary_name(std::string_view name);
// Its numbers count ranks, shards or layers, so it is one part of a checkpoint.
bool is_part_name(std::string_view name);

}  // namespace pulsepack
