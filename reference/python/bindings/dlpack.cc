// Reads the DLPack capsule of any framework's tensor, for pulsepack._dlpack.
#include "base/fail.h"
#include "support.h"

namespace pulsepack::python {
namespace {

// Consumes the capsule. The producer's memory lives as long as the result's `owner`.
nb::dict import_dlpack(const nb::capsule& capsule) {
  using Array = nb::ndarray<nb::ro>;
  // Capsules from before DLPack 1.0 have no flags, and so cannot say that they may be written.
  const bool has_flags = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0;
  nb::ndarray<> to_write;
  const bool is_writable = has_flags && nb::try_cast(capsule, to_write, false);
  auto array = std::make_unique<Array>(to_write);
  if (!is_writable && !nb::try_cast(capsule, *array, false))
    fail(ErrorClass::usage, "its capsule is not an unused one of DLPack");

  nb::dict fields;
  fields["address"] = reinterpret_cast<std::uintptr_t>(array->data());
  fields["device_type"] = array->device_type();
  fields["device_id"] = array->device_id();
  fields["code"] = array->dtype().code;
  fields["bits"] = array->dtype().bits;
  fields["lanes"] = array->dtype().lanes;
  const auto tuple_of = [&](const std::int64_t* values) {
    return nb::tuple(nb::cast(std::vector(values, values + array->ndim())));
  };
  fields["shape"] = tuple_of(array->shape_ptr());
  fields["strides"] = tuple_of(array->stride_ptr());
  fields["writable"] = is_writable;
  fields["owner"] =
      nb::capsule(array.release(), [](void* kept) noexcept { delete static_cast<Array*>(kept); });
  return fields;
}

const Bindings kDlpack([](nb::module_& module) { module.def("import_dlpack", import_dlpack); });

}  // namespace
}  // namespace pulsepack::python
