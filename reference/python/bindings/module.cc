#include <future>

#include "pulsepack/error.h"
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

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised =
        nb::module_::import_("pulsepack.errors")
            .attr("_from_core")(static_cast<int>(error.error_class()), lenient_text(error.what()),
                                lenient_text(error.object()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

Bindings::Bindings(void (*bind)(nb::module_&)) noexcept { binders().push_back(bind); }

Session::Session(nb::handle options) {
  runtime_.threads = field<unsigned>(options, "threads");
  runtime_.scratch_dir = field<std::optional<std::filesystem::path>>(options, "scratch_dir").value_or("");
  runtime_.stop = stop_.get_token();
  // Notices wait for the calling thread, so that no destructor ever waits for a thread that needs the GIL.
  runtime_.on_notice = [notices = notices_](std::string_view notice) {
    const std::scoped_lock lock(notices->mutex);
    notices->waiting.emplace_back(notice);
  };
  network_ = {
      field<unsigned>(options, "connections"),
      field<unsigned>(options, "retries"),
      std::chrono::milliseconds(static_cast<std::int64_t>(1000 * field<double>(options, "stall_timeout"))),
      field<std::uint64_t>(options, "max_bytes_per_second"),
      field<std::string>(options, "proxy"),
      field<std::optional<std::filesystem::path>>(options, "ca_bundle").value_or(""),
      field<std::string>(options, "bearer_token")};
}

std::shared_ptr<Store> Session::open(const std::string& location) const {
  return open_store(location, network_, runtime_);
}

void Session::run(const std::function<void()>& work) {
  std::future<void> done = std::async(std::launch::async, work);
  const auto finishes_soon = [&] {
    const nb::gil_scoped_release release;
    return done.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
  };
  try {
    for (bool finished = false; !finished; log_notices()) {
      finished = finishes_soon();
      if (!finished && PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  } catch (...) {
    cancel();
    const nb::gil_scoped_release release;
    done.wait();
    throw;
  }
  done.get();
}

bool Session::renew() {
  if (!stop_.stop_requested()) return false;
  stop_ = std::stop_source();
  runtime_.stop = stop_.get_token();
  return true;
}

void Session::log_notices() {
  std::vector<std::string> notices;
  {
    const std::scoped_lock lock(notices_->mutex);
    notices.swap(notices_->waiting);
  }
  for (const std::string& notice : notices)
    nb::module_::import_("pulsepack.errors").attr("_log_notice")(lenient_text(notice));
}

}  // namespace pulsepack::python

NB_MODULE(_core, module) {
  // Objects that are still alive when the interpreter ends are the program's business.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(pulsepack::python::translate);
  module.attr("VERSION") = PULSEPACK_VERSION;
  for (const auto bind : pulsepack::python::binders()) bind(module);
}
