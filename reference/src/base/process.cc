#include "base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <mutex>
#include <set>

namespace pulsepack {
namespace {

struct ForkState {
  std::atomic<std::uint64_t> forks = 0;
  std::mutex mutex;  // held across fork(), so that the child sees a whole set
  std::set<int> private_descriptors;
};

ForkState& fork_state();

void enter_child() {
  ForkState& state = fork_state();
  ++state.forks;
  // The numbers stay taken, because the objects that own them will close them.
  if (const int nothing = ::open("/dev/null", O_RDONLY | O_CLOEXEC); nothing >= 0) {
    for (const int descriptor : state.private_descriptors) ::dup3(nothing, descriptor, O_CLOEXEC);
    ::close(nothing);
  }
  state.mutex.unlock();
}

// Never destroyed: threads of the host program may outlive the static objects.
ForkState& fork_state() {
  static ForkState& state = *new ForkState;
  return state;
}

// At load time, as a fork() in the middle of a first use would leave the child waiting for it.
[[maybe_unused]] const int kForkHandlers =
    (fork_state(),
     ::pthread_atfork([] { fork_state().mutex.lock(); }, [] { fork_state().mutex.unlock(); }, enter_child));

}  // namespace

void reserve_standard_descriptors() {
  std::array<pollfd, 3> standard{{{.fd = STDIN_FILENO}, {.fd = STDOUT_FILENO}, {.fd = STDERR_FILENO}}};
  if (::poll(standard.data(), standard.size(), 0) == 0) return;
  for (const pollfd& stream : standard) {
    if (::fcntl(stream.fd, F_GETFD) >= 0) continue;
    // open() takes the lowest free number, unless another thread has just filled it.
    const int taken = ::open("/dev/null", stream.fd == STDOUT_FILENO ? O_RDONLY : O_RDWR);
    if (taken > STDERR_FILENO) ::close(taken);
  }
}

std::uint64_t fork_count() { return fork_state().forks.load(std::memory_order_relaxed); }

void keep_from_children(int descriptor) {
  ForkState& state = fork_state();
  const std::scoped_lock lock(state.mutex);
  state.private_descriptors.insert(descriptor);
}

int close_private(int descriptor) {
  {
    ForkState& state = fork_state();
    const std::scoped_lock lock(state.mutex);
    state.private_descriptors.erase(descriptor);
  }
  return ::close(descriptor);
}

int open_private_socket(int family, int type, int protocol) {
  ForkState& state = fork_state();
  const std::scoped_lock lock(state.mutex);
  const int socket = ::socket(family, type | SOCK_CLOEXEC, protocol);
  if (socket >= 0) state.private_descriptors.insert(socket);
  return socket;
}

// Unlike a file, a socket closes at once, so the lock can be held.
int close_private_socket(int socket) {
  ForkState& state = fork_state();
  const std::scoped_lock lock(state.mutex);
  state.private_descriptors.erase(socket);
  return ::close(socket);
}

}  // namespace pulsepack
