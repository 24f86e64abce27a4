// A store that keeps each object as a file under one directory.
#pragma once

#include "pulsepack/store.h"

namespace pulsepack {

std::shared_ptr<Store> open_directory_store(const std::filesystem::path& root, const Runtime& runtime);

}  // namespace pulsepack
