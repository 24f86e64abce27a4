#include <nanobind/stl/string_view.h>

#include <condition_variable>
#include <future>
#include <list>

#include "base/file.h"
#include "pulsepack/advice.h"
#include "store/object_rules.h"
#include "support.h"

namespace pulsepack::python {
namespace {

std::vector<void (*)(nb::module_&)>& binders() {
  static std::vector<void (*)(nb::module_&)> all;
  return all;
}

nb::object lenient_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

// The policy's answer for errors that Python raises too.
bool allows_retry(int code, const std::string& origin) {
  Error error(static_cast<ErrorClass>(code), "");
  for (const ErrorOrigin known :
       {ErrorOrigin::store, ErrorOrigin::listing, ErrorOrigin::engine, ErrorOrigin::tensors}) {
    if (origin == name_of(known)) error = error.with_origin(known);
  }
  return error.allows(Recovery::retry_later);
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    call_python([&] {
      const nb::object raised = python_error(error);
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    });
  }
}

// The work that daemon threads have begun. It must end before the libraries that it uses are torn down.
class RunningWork {
 public:
  explicit RunningWork(const std::stop_source& stop) {
    const std::scoped_lock lock(all().mutex);
    entry_ = all().stops.insert(all().stops.end(), stop);
  }
  RunningWork(const RunningWork&) = delete;
  ~RunningWork() {
    const std::scoped_lock lock(all().mutex);
    all().stops.erase(entry_);
    all().ended.notify_all();
  }

  static void stop_all() {
    std::unique_lock lock(all().mutex);
    for (const std::stop_source& stop : all().stops) stop.request_stop();
    all().ended.wait_for(lock, std::chrono::seconds(2), [] { return all().stops.empty(); });
  }

 private:
  struct All {
    std::mutex mutex;
    std::condition_variable ended;
    std::list<std::stop_source> stops;
  };

  static All& all() {
    static const auto& each_process = *new PerProcess<All>;
    return *each_process;
  }

  std::list<std::stop_source>::iterator entry_;
};

}  // namespace

nb::object python_error(const Error& error) {
  return nb::module_::import_("pulsepack.errors")
      .attr("_from_core")(static_cast<int>(error.error_class()), lenient_text(error.what()),
                          lenient_text(error.object()), lenient_text(name_of(error.origin())),
                          hint_pairs(error.hints()));
}

nb::list hint_pairs(const Hints& hints) {
  nb::list pairs;
  for (const Hint& hint : hints)
    pairs.append(nb::make_tuple(lenient_text(name_of(hint.advice)), lenient_text(hint.subject)));
  return pairs;
}

Bindings::Bindings(void (*bind)(nb::module_&)) noexcept { binders().push_back(bind); }

Session::Session(nb::handle options) {
  runtime_.threads = field<unsigned>(options, "threads");
  runtime_.scratch_dir = kept_path(options, "scratch_dir");
  check_local_path(runtime_.scratch_dir);
  runtime_.stop = stop_.get_token();
  // Notices wait for the calling thread, so that no destructor ever waits for a thread that needs the GIL.
  runtime_.on_notice = [notices = notices_](const Notice& notice) {
    const std::scoped_lock lock((*notices)->mutex);
    (*notices)->waiting.push_back(notice);
  };
  runtime_.on_work = [costs = costs_](const Work& work) {
    const std::scoped_lock lock((*costs)->mutex);
    Work& sum = (*costs)->sums[work.phase];
    sum.time += work.time;
    sum.bytes += work.bytes;
  };
  network_ = {
      field<unsigned>(options, "connections"),
      field<unsigned>(options, "retries"),
      std::chrono::milliseconds(static_cast<std::int64_t>(1000 * field<double>(options, "stall_timeout"))),
      field<std::uint64_t>(options, "max_bytes_per_second"),
      field<std::string>(options, "proxy"),
      kept_path(options, "ca_bundle"),
      field<std::string>(options, "bearer_token"),
      field<std::vector<std::string>>(options, "origin")};
}

std::shared_ptr<Store> Session::open(const std::string& location) const {
  const std::shared_ptr<Store> object = open_object_store(location, network_);
  return object ? object : open_store(location, network_, runtime_);
}

void Session::run(const std::function<void()>& work) {
  auto running = std::make_unique<RunningWork>(stop_);
  std::future<void> done = std::async(std::launch::async, [&] {
    const std::unique_ptr<RunningWork> until_done = std::move(running);
    work();
  });
  const auto finishes_soon = [&] {
    const GilReleased released;
    return done.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
  };
  try {
    for (bool finished = false; !finished; log_notices()) {
      finished = finishes_soon();
      if (!finished && PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  } catch (...) {
    cancel();
    const GilReleased released;
    done.wait();
    throw;
  }
  done.get();
}

nb::dict Session::take_costs() {
  std::map<Phase, Work> sums;
  {
    const std::scoped_lock lock((*costs_)->mutex);
    sums.swap((*costs_)->sums);
  }
  const auto seconds = [&](Phase phase) { return std::chrono::duration<double>(sums[phase].time).count(); };
  nb::dict fields;
  fields["fetched_bytes"] = sums[Phase::fetch].bytes;
  fields["uploaded_bytes"] = sums[Phase::upload].bytes;
  fields["fetch_seconds"] = seconds(Phase::fetch);
  fields["decode_seconds"] = seconds(Phase::decode);
  fields["verify_seconds"] = seconds(Phase::verify);
  fields["encode_seconds"] = seconds(Phase::encode);
  fields["commit_seconds"] = seconds(Phase::upload);
  return fields;
}

bool Session::renew() {
  if (!stop_.stop_requested()) return false;
  stop_ = std::stop_source();
  runtime_.stop = stop_.get_token();
  return true;
}

void Session::log_notices() {
  std::vector<Notice> notices;
  {
    const std::scoped_lock lock((*notices_)->mutex);
    notices.swap((*notices_)->waiting);
  }
  for (const Notice& notice : notices) {
    call_python([&] {
      nb::module_::import_("pulsepack.errors")
          .attr("_log_notice")(lenient_text(notice.text), lenient_text(name_of(notice.kind)),
                               hint_pairs(notice.hints));
    });
  }
}

}  // namespace pulsepack::python

NB_MODULE(_core, module) {
  // Objects that are still alive when the interpreter ends are the program's business.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(pulsepack::python::translate);
  Py_AtExit(pulsepack::python::RunningWork::stop_all);
  module.attr("VERSION") = PULSEPACK_VERSION;
  module.def("allows_retry", &pulsepack::python::allows_retry);
  module.def("error_class_name", [](int code) { return name_of(static_cast<pulsepack::ErrorClass>(code)); });
  module.def("cache_control_for", &pulsepack::cache_control_for);
  module.def("is_edge_key", &pulsepack::is_edge_key);
  module.def("check_local_path", &pulsepack::check_local_path);
  for (const auto bind : pulsepack::python::binders()) bind(module);
}
