// Living inside somebody else's process, which may fork, and may have closed its standard streams.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace pulsepack {

// Puts /dev/null on each of the descriptors 0 to 2 that is closed. Otherwise the next file or socket would
// get that number, and what the program prints would land in it. Call this before opening any.
// Writing to a standard output that was closed still fails.
void reserve_standard_descriptors();

// Changes in the child of each fork(), and never in the parent.
std::uint64_t fork_count();

// From now until close_private(), the child of a fork() finds /dev/null at this descriptor. So it keeps no
// lock, connection or nameless file alive.
void keep_from_children(int descriptor);
int close_private(int descriptor);

// socket() and close(), with no moment at which fork() or exec() could pass the socket on.
int open_private_socket(int family, int type, int protocol);
int close_private_socket(int socket);

// A T that each process has for itself. Threads do not survive a fork(), so in the child the parent's T may
// be locked for ever, or wait for threads that are not there. The child starts a new one, and never touches
// or destroys the parent's.
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (const Slot* slot = slot_.load(); slot->forks == fork_count()) delete slot;
  }

  T& operator*() const {
    Slot* slot = slot_.load();
    if (slot->forks == fork_count()) return slot->value;
    auto fresh = std::make_unique<Slot>();
    return slot_.compare_exchange_strong(slot, fresh.get()) ? fresh.release()->value : slot->value;
  }
  T* operator->() const { return &**this; }

 private:
  struct Slot {
    std::uint64_t forks = fork_count();
    T value{};
  };

  mutable std::atomic<Slot*> slot_ = new Slot;
};

}  // namespace pulsepack
