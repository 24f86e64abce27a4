// Memory for large buffers that are filled soon after they are made.
#pragma once

#include <memory_resource>

namespace pulsepack {

// Asks the system for huge pages where a buffer spans some, which saves nearly all of its page faults.
std::pmr::memory_resource& huge_page_memory();

}  // namespace pulsepack
