// What the files of the extension share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "base/fail.h"
#include "base/process.h"
#include "gil.h"
#include "pulsepack/tensor_publisher.h"

namespace pulsepack::python {

namespace nb = nanobind;

// Each file has one of these at namespace scope, which adds its part to the module.
struct Bindings {
  explicit Bindings(void (*bind)(nb::module_&)) noexcept;
};

template <typename T>
T field(nb::handle object, const char* name) {
  const nb::object value = object.attr(name);
  try {
    return nb::cast<T>(value);
  } catch (const nb::cast_error&) {
    fail(ErrorClass::usage, "{} cannot be this value of the type {}", name,
         nb::type_name(value.type()).c_str());
  }
}

// The runtime and the network options for one object's calls, from a pulsepack.Options. Use it only while
// holding the GIL.
class Session {
 public:
  explicit Session(nb::handle options);

  const Runtime& runtime() const { return runtime_; }
  std::shared_ptr<Store> open(const std::string& location) const;
  // Also makes a directory's `location` absolute, so that it can be opened again after a chdir().
  std::shared_ptr<Store> open_and_resolve(std::string& location) const;

  // Runs `work` on another thread, without the GIL, and logs its notices. If a signal handler raises, as
  // that of Ctrl-C does, it stops the work, waits for it, and lets that exception through.
  void run(const std::function<void()>& work);
  template <typename Work>
  auto result_of(const Work& work) {
    decltype(work()) result{};
    run([&] { result = work(); });
    return result;
  }

  // For work that was done outside run().
  void log_notices();

  // The fields of a pulsepack.Costs, for the work since the last call.
  nb::dict take_costs();

  void cancel() { stop_.request_stop(); }
  // Clears a stop request. Returns true if there was one; copies of the runtime must then be replaced.
  bool renew();

 private:
  struct Notices {
    std::mutex mutex;
    std::vector<Notice> waiting;
  };

  struct Costs {
    std::mutex mutex;
    std::map<Phase, Work> sums;
  };

  std::shared_ptr<PerProcess<Notices>> notices_ = std::make_shared<PerProcess<Notices>>();
  std::shared_ptr<PerProcess<Costs>> costs_ = std::make_shared<PerProcess<Costs>>();
  std::stop_source stop_;
  Runtime runtime_;
  NetworkOptions network_;
};

// Null unless `location` is one that pulsepack._stores has given to an object. The result holds no reference
// to that object, so any thread may drop it.
std::shared_ptr<Store> open_object_store(const std::string& location, const NetworkOptions& network);

// Opens the store, and runs `work` on it and the runtime in a Session of its own.
template <typename Work>
auto on_store(const std::string& location, nb::handle options, const Work& work) {
  Session session(options);
  return session.result_of([&] { return work(*session.open(location), session.runtime()); });
}

// From a list of pulsepack._tensors.View, which must outlive the result.
TensorViews views_from(nb::handle views);
// From a pulsepack._settings.Arrangement.
Arrangement arrangement_from(nb::handle arrangement);
// From a pulsepack._settings.PublisherSettings.
PublisherOptions publisher_options_from(nb::handle settings);
// An optional path that is used later, made absolute. Empty for None.
std::filesystem::path kept_path(nb::handle object, const char* name);
DigestScheme digest_scheme_from(const std::string& name);
EncodingOptions encoding_from(const std::string& name);
std::optional<SigningKey> key_from(const std::optional<std::filesystem::path>& file);
std::optional<PublicKey> trust_from(const std::optional<std::filesystem::path>& file);
std::optional<Step> step_from(std::optional<std::uint64_t> step);
// From a number in digits, a tag or "latest".
StepSelector selector_from(const std::optional<std::string>& step);
// From a pulsepack.Retention.
Retention retention_from(nb::handle retention);

// A flat NumPy array of bytes that keeps `owner` alive.
nb::object array_of(const void* data, std::size_t size, std::shared_ptr<void> owner);

template <typename T>
nb::object array_of(std::vector<T> values) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return array_of(owner->data(), owner->size() * sizeof(T), owner);
}

// The fields of a pulsepack.StepInfo.
nb::dict step_fields(Step step, const Digest& manifest, const Digests& digests);
// The fields of a pulsepack.Restored.
nb::dict step_fields(Step step, const Digest& manifest, const CheckedDigests& digests);
// The fields of a pulsepack.Published.
nb::dict published_fields(const Published& published);

// The fields of a pulsepack.Origin, or None.
nb::object origin_fields(const std::optional<Origin>& origin);

// A pulsepack.Error, which is not raised.
nb::object python_error(const Error& error);

// As (advice, subject) tuples.
nb::list hint_pairs(const Hints& hints);

}  // namespace pulsepack::python
