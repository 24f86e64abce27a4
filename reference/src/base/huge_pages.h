// Memory for large buffers that are filled soon after they are made.
#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>

#include "pulsepack/types.h"

namespace pulsepack {

// Asks the system for huge pages where a buffer spans some, which saves nearly all of its page faults.
std::pmr::memory_resource& huge_page_memory();

// From the huge-page resource, aligned to a cache line, and not initialised.
std::shared_ptr<std::uint8_t> allocate_bytes(std::size_t size);

// As bytes.reserve(), with the same request for the new room.
void reserve_huge_pages(Bytes& bytes, std::size_t size);

}  // namespace pulsepack
