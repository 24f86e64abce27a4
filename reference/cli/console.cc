#include "console.h"

#include <fcntl.h>
#include <semaphore.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "pulsepack/advice.h"

namespace pulsepack::cli {
namespace {

sem_t signalled;

void handle_signal(int signal, void (*handler)(int), int flags) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | flags;
  ::sigaction(signal, &action, nullptr);
}

// The first SIGINT or SIGTERM requests a stop, and a second ends the process. A closed pipe and a file size
// limit become write errors. Child processes inherit none of this. Call it once.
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

// ASCII only, so that it is safe on a terminal too.
std::string json_line(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

Json advice_names(const Hints& hints) {
  Json names = Json::array();
  for (const Hint& hint : hints) names.push_back(name_of(hint.advice));
  return names;
}

}  // namespace

Console::Console(const ConsoleOptions& options) : options_(options) {
  runtime_.threads = options.threads;
  runtime_.stop = stop_on_signals();
  runtime_.on_notice = [this](const Notice& event) { notice(event); };
  if (!options.quiet && ProgressBar::can_show()) {
    runtime_.on_progress = [this](const Progress& progress) { bar_.show(progress); };
  }
}

void Console::result(const Json& json, std::string_view text) {
  const std::string line = options_.json ? json_line(json) : fmt::format("{}\n", text);
  bar_.clear();
  if (results_to_stderr_) {
    write_to_stderr(line);
  } else {
    write_to_stdout(bytes_of(line));
  }
}

void Console::summary(const Json& json, std::string_view text) {
  // Whoever closed standard output wants no summary, and the work itself is done.
  const bool is_closed = !results_to_stderr_ && (::fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY;
  if (!is_closed && (options_.json || !options_.quiet)) result(json, text);
}

void Console::notice(const Notice& notice) {
  if (options_.quiet) return;
  if (options_.json) return json_notice(notice, Json::object());
  bar_.clear();
  write_to_stderr(fmt::format("pulsepack: {}\n", with_hints(notice.text, notice.hints)));
}

void Console::json_notice(const Notice& notice, const Json& more) {
  Json json = {{"notice", with_hints(notice.text, notice.hints)},
               {"kind", name_of(notice.kind)},
               {"hints", advice_names(notice.hints)}};
  json.update(more);
  bar_.clear();
  write_to_stderr(json_line(json));
}

void write_to_stdout(ByteView bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size() || std::fflush(stdout) != 0) {
    fail_io("write to", "standard output");
  }
}

void write_to_stderr(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

int report_error(const std::exception_ptr& failure, const ConsoleOptions& options) {
  Json json = {{"error", "internal"}, {"code", 1}, {"message", "out of memory"}};
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    json = {{"error", name_of(error.error_class())},
            {"code", static_cast<int>(error.error_class())},
            {"message", with_hints(error.what(), error.hints())},
            {"origin", name_of(error.origin())},
            {"retry_later", error.allows(Recovery::retry_later)},
            {"hints", advice_names(error.hints())}};
    if (error.origin() == ErrorOrigin::store) json["object"] = error.object();
  } catch (const std::bad_alloc&) {
    // Its own text is the name of its class.
  } catch (const std::exception& error) {
    json["message"] = escape(error.what());
  }
  write_to_stderr(options.json ? json_line(json)
                               : fmt::format("pulsepack: error: {}\n", json["message"].get<std::string>()));
  return json["code"];
}

void add_digests(Json& json, const Digests& digests) {
  add_digests(json, CheckedDigests{digests.weights, digests.checkpoint});
}

void add_digests(Json& json, const CheckedDigests& digests) {
  json["weights_digest"] = digests.weights ? Json(digests.weights->hex()) : Json();
  json["checkpoint_digest"] = digests.checkpoint ? Json(digests.checkpoint->hex()) : Json();
}

}  // namespace pulsepack::cli
