// A Python object as a store.
#include <nanobind/stl/pair.h>

#include <atomic>

#include "base/fail.h"
#include "base/text.h"
#include "store/object_rules.h"
#include "store/write_headers.h"
#include "support.h"

namespace pulsepack::python {
namespace {

ByteView view_of(const nb::bytes& bytes) {
  return {static_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}
nb::bytes python_bytes(ByteView bytes) { return nb::bytes(bytes.data(), bytes.size()); }
nb::object as_dict(nb::handle mapping) { return nb::handle(&PyDict_Type)(mapping); }

ErrorClass class_of(const nb::python_error& error) {
  if (error.matches(PyExc_PermissionError)) return ErrorClass::denied;
  if (error.matches(PyExc_NotImplementedError)) return ErrorClass::unsupported;
  const bool is_usage = error.matches(nb::module_::import_("pulsepack.errors").attr("UsageError"));
  return is_usage ? ErrorClass::usage : ErrorClass::unavailable;
}

class ObjectStore final : public Store {
 public:
  ObjectStore(std::string handle, NetworkOptions network)
      : handle_(std::move(handle)), network_(std::move(network)) {
    with_gil([&] {
      location_ = escape(field<std::string>(object(), "location"));
      parallelism_ = nb::cast<unsigned>(nb::getattr(object(), "parallelism", nb::int_(8)));
      honours_preconditions_ =
          nb::cast<std::optional<bool>>(nb::getattr(object(), "honours_preconditions", nb::none()));
      write_settings_ = nb::cast<WriteSettings>(as_dict(nb::getattr(object(), "write_settings", nb::dict())));
    });
    // A new run has nothing to remember yet, and the object's own settings count from its first write.
    if (!write_settings_.empty()) adopt_write_settings({});
  }

  std::string location() const override { return location_; }
  std::string credentials_source() override { return "the store object's own"; }

  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override {
    check_range(key, range);
    const auto bytes = call(key, [&](nb::handle store) -> std::optional<Bytes> {
      const auto found =
          nb::cast<std::optional<nb::bytes>>(store.attr("get_range")(key, range.offset, range.size));
      return found ? std::optional(Bytes(view_of(*found).begin(), view_of(*found).end())) : std::nullopt;
    });
    if (!bytes) fail_absent(*this, key);
    if (bytes->size() != range.size) fail_too_short(*this, key, range);
    sink(*bytes);
  }

  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override {
    check_key(key);
    // Others may write the objects in folders, so their size is asked first. A poll stays one request.
    if (!is_mutable_key(key) && size_of(key).value_or(0) > max_size) fail_too_large(*this, key, max_size);
    VersionedObject object = call(key, [&](nb::handle store) -> VersionedObject {
      using Found = std::pair<std::optional<nb::bytes>, std::string>;
      const auto found = nb::cast<std::optional<Found>>(store.attr("get")(key, known));
      if (!found) return {};
      const auto& [bytes, version] = *found;
      if (!bytes) return {VersionedObject::State::unchanged, {}, version};
      return unless_known(Bytes(view_of(*bytes).begin(), view_of(*bytes).end()), version, known);
    });
    if (object.bytes.size() > max_size) fail_too_large(*this, key, max_size);
    return object;
  }

  std::optional<std::uint64_t> size_of(const std::string& key) override {
    check_key(key);
    return call(key, [&](nb::handle store) {
      return nb::cast<std::optional<std::uint64_t>>(store.attr("size_of")(key));
    });
  }

  void put(const std::string& key, ByteView bytes) override {
    check_key(key);
    require_encryption();
    call(key, [&](nb::handle store) { return store.attr("put")(key, python_bytes(bytes)).is_none(); });
  }

  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override {
    check_key(key);
    require_encryption();
    return call(key, [&](nb::handle store) {
      return nb::cast<bool>(nb::bool_(store.attr("compare_and_swap")(key, python_bytes(bytes), expected)));
    });
  }

  void remove(const std::string& key) override {
    check_key(key);
    call(key, [&](nb::handle store) { return store.attr("remove")(key).is_none(); });
  }

  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override {
    check_key_prefix(prefix);
    const auto sizes = call("", [&](nb::handle store) {
      return nb::cast<std::map<std::string, std::uint64_t>>(as_dict(store.attr("list")(prefix)));
    });
    for (const auto& [key, size] : sizes) {
      if (key.starts_with(prefix) && is_valid_key(key)) visit({key, size});
    }
  }

  StoreCapabilities capabilities() const override {
    return {.needs_probe = !honours_preconditions_.has_value()};
  }
  bool honours_preconditions() override {
    require_encryption();
    return honours_preconditions_.value_or(true);
  }
  unsigned parallelism() const override { return parallelism_; }
  NetworkOptions network() const override { return network_; }

  WriteSettings write_settings() const override { return write_settings_; }

  void adopt_write_settings(const WriteSettings& remembered) override {
    WriteSettings settings = write_settings_;
    settings.insert(remembered.begin(), remembered.end());
    // The object may put them in headers, so they pass the checks of a URL's options.
    for (const Provider provider : {Provider::s3, Provider::gcs}) write_headers_for(settings, provider);
    const bool is_honoured = call("", [&](nb::handle store) {
      return nb::hasattr(store, "adopt_write_settings") &&
             nb::cast<bool>(nb::bool_(store.attr("adopt_write_settings")(settings)));
    });
    would_skip_encryption_ = !is_honoured && asks_for_encryption(settings);
  }

 private:
  // Nothing tells an object that writes to the run's own bucket from one that holds a copy, so it must say.
  void require_encryption() const {
    if (!would_skip_encryption_) return;
    fail(ErrorClass::usage,
         "the run in {} is written with server-side encryption that this store object does not promise; "
         "write by the bucket's URL, or give the object the same encryption (see docs/reference/stores.md)",
         quote(location_));
  }

  nb::object object() const {
    return nb::module_::import_("pulsepack._stores").attr("store_object_at")(handle_);
  }

  template <typename Call>
  std::invoke_result_t<Call, nb::handle> call(const std::string& key, const Call& work) const {
    std::invoke_result_t<Call, nb::handle> result{};
    with_gil([&] {
      try {
        result = work(object());
      } catch (const nb::python_error& error) {
        throw Error(class_of(error),
                    fmt::format("{} failed: {}", quote(location_), escape(nb::repr(error.value()).c_str())),
                    key);
      } catch (const nb::cast_error&) {
        fail(ErrorClass::usage, "{} gave a result of another type than pulsepack.ObjectStore documents",
             quote(location_));
      }
    });
    return result;
  }

  std::string handle_;
  NetworkOptions network_;
  std::string location_;
  unsigned parallelism_ = 1;
  std::optional<bool> honours_preconditions_;  // empty if the object does not say
  WriteSettings write_settings_;
  std::atomic<bool> would_skip_encryption_ = false;
};

}  // namespace

std::shared_ptr<Store> open_object_store(const std::string& location, const NetworkOptions& network) {
  // No path and no URL has a NUL.
  return location.starts_with(std::string_view("\0object ", 8))
             ? std::make_shared<ObjectStore>(location, network)
             : nullptr;
}

}  // namespace pulsepack::python
