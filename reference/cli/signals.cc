#include "signals.h"

#include <semaphore.h>

#include <csignal>
#include <thread>

namespace pulsepack::cli {
namespace {

sem_t signalled;

void handle_signal(int signal, void (*handler)(int), int flags) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | flags;
  ::sigaction(signal, &action, nullptr);
}

}  // namespace

std::stop_token stop_on_signals() {
  std::stop_source source;
  ::sem_init(&signalled, 0, 0);
  // A handler may not run the stop callbacks, so it wakes a thread that does.
  std::thread([source]() mutable {
    while (::sem_wait(&signalled) != 0) {
    }
    source.request_stop();
  }).detach();
  for (const int signal : {SIGINT, SIGTERM})
    handle_signal(
        signal, [](int) { ::sem_post(&signalled); }, static_cast<int>(SA_RESETHAND));
  for (const int signal : {SIGPIPE, SIGXFSZ})
    handle_signal(
        signal, [](int) {}, 0);
  // An ignored SIGCHLD is inherited, and would take the exit status of our commands away.
  handle_signal(SIGCHLD, SIG_DFL, 0);
  return source.get_token();
}

}  // namespace pulsepack::cli
