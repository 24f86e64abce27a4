#include "object_store.h"

#include "base/fail.h"
#include "base/text.h"
#include "store/object_rules.h"

namespace pulsepack::python {
namespace {

class ObjectStore final : public Store {
 public:
  explicit ObjectStore(nb::handle object)
      : object_(object), location_(field<std::string>(object, "location")) {}

  std::string location() const override { return location_; }

  void get_range(const std::string& /*key*/, ByteRange /*range*/, const ByteSink& /*sink*/) override {
    fail(ErrorClass::unsupported, "{} gives only whole objects", quote(location_));
  }

  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& /*known*/) override {
    const std::optional<std::uint64_t> size = size_of(key);
    if (!size) return {};
    if (*size > max_size) fail_too_large(*this, key, max_size);
    return in_python([&]() -> VersionedObject {
      const auto bytes = nb::cast<std::optional<nb::bytes>>(object_.attr("get")(key));
      if (!bytes) return {};
      const auto* data = static_cast<const std::uint8_t*>(bytes->data());
      return {VersionedObject::State::fetched, Bytes(data, data + bytes->size())};
    });
  }

  std::optional<std::uint64_t> size_of(const std::string& key) override {
    return in_python([&] { return nb::cast<std::optional<std::uint64_t>>(object_.attr("size_of")(key)); });
  }

  // What rounds write again under one key has the same bytes.
  void put(const std::string& key, ByteView bytes) override { compare_and_swap(key, bytes, std::nullopt); }

  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override {
    if (expected) fail(ErrorClass::unsupported, "{} never replaces an object", quote(location_));
    return in_python(
        [&] { return nb::cast<bool>(object_.attr("create")(key, nb::bytes(bytes.data(), bytes.size()))); });
  }

  void remove(const std::string& key) override {
    in_python([&] { object_.attr("remove")(key); });
  }

  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override {
    const auto sizes = in_python(
        [&] { return nb::cast<std::map<std::string, std::uint64_t>>(object_.attr("list")(prefix)); });
    for (const auto& [key, size] : sizes) visit({key, size});
  }

  bool honours_preconditions() override { return true; }
  unsigned parallelism() const override { return 1; }

 private:
  template <typename Call>
  std::invoke_result_t<Call> in_python(const Call& call) const {
    const nb::gil_scoped_acquire gil;
    try {
      return call();
    } catch (const nb::python_error& error) {
      fail(ErrorClass::unavailable, "{} failed: {}", quote(location_), quote(nb::str(error.value()).c_str()));
    }
  }

  nb::handle object_;
  std::string location_;
};

}  // namespace

std::shared_ptr<Store> store_from(nb::handle object) { return std::make_shared<ObjectStore>(object); }

}  // namespace pulsepack::python
