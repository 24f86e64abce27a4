// A store that keeps each object as a file under one directory.
#pragma once

#include "pulsepack/store.h"

namespace pulsepack {

std::shared_ptr<Store> open_directory_store(const std::filesystem::path& root, const Runtime& runtime);

// Empty for any other kind of store.
std::optional<std::filesystem::path> directory_of_store(const Store& store);

// For a writer that found no chain. Throws `usage` if the store is a directory with things in it that no
// store has, which most likely means a wrong argument.
void check_fit_for_new_store(const Store& store);

}  // namespace pulsepack
