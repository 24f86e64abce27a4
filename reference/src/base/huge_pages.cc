#include "base/huge_pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "base/bytes.h"

namespace pulsepack {
namespace {

constexpr std::size_t kHugePage = 2 * kMiB;

// For the whole pages within the memory. It is only a hint, so a refusal does not matter.
void ask_for_huge_pages(void* memory, std::size_t size) {
  if (std::align(kHugePage, kHugePage, memory, size) != nullptr)
    ::madvise(memory, size - size % kHugePage, MADV_HUGEPAGE);
}

class HugePageMemory final : public std::pmr::memory_resource {
  static std::align_val_t alignment_for(std::size_t size, std::size_t wanted) {
    return std::align_val_t{size >= kHugePage ? std::max(kHugePage, wanted) : wanted};
  }

  void* do_allocate(std::size_t size, std::size_t alignment) override {
    void* const memory = ::operator new(size, alignment_for(size, alignment));
    ask_for_huge_pages(memory, size);
    return memory;
  }
  void do_deallocate(void* memory, std::size_t size, std::size_t alignment) override {
    ::operator delete(memory, alignment_for(size, alignment));
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

}  // namespace

std::pmr::memory_resource& huge_page_memory() {
  // Never destroyed, since buffers may outlive other static objects.
  static auto* const memory = new HugePageMemory;
  return *memory;
}

std::shared_ptr<std::uint8_t> allocate_bytes(std::size_t size) {
  constexpr std::size_t kCacheLine = 64;
  return {static_cast<std::uint8_t*>(huge_page_memory().allocate(size, kCacheLine)),
          [size](void* memory) { huge_page_memory().deallocate(memory, size, kCacheLine); }};
}

void reserve_huge_pages(Bytes& bytes, std::size_t size) {
  if (size <= bytes.capacity()) return;
  bytes.reserve(size);
  ask_for_huge_pages(bytes.data(), bytes.capacity());
}

}  // namespace pulsepack
