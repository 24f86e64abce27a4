#include "pulsepack/follower.h"

#include <nanobind/stl/unique_ptr.h>

#include "pulsepack/mirror.h"
#include "support.h"

namespace pulsepack::python {
namespace {

nb::object info_fields(const std::optional<StepInfo>& info) {
  if (!info) return nb::none();
  nb::dict fields = step_fields(info->step, info->manifest, info->digests);
  fields["metadata"] = info->metadata;
  return fields;
}

nb::object patch_fields(FollowerUpdate& update, std::size_t tensor) {
  std::optional<TensorPatch> patch;
  {
    const nb::gil_scoped_release release;
    patch = update.patch(tensor);
  }
  if (!patch) return nb::none();
  return nb::make_tuple(patch->name, patch->dtype, patch->shape, array_of(std::move(patch->indices)),
                        array_of(std::move(patch->values)));
}

void commit_update(FollowerUpdate& update, bool check) {
  const nb::gil_scoped_release release;
  update.commit(check ? CommitCheck::checksums : CommitCheck::none);
}

using OptionalPath = std::optional<std::filesystem::path>;

// A Follower or a Mirror.
template <typename Reader>
class Bound {
 public:
  template <typename... Settings>
  Bound(std::string store, nb::handle options, const Settings&... settings)
      : session_(options),
        store_(std::move(store)),
        reader_(session_.open(store_), settings..., session_.runtime()) {}

  template <typename Work>
  auto run(const Work& work) {
    if (session_.renew()) reader_.resume(session_.open(store_), session_.runtime());
    decltype(work(reader_)) result;
    session_.run([&] { result = work(reader_); });
    return result;
  }

  nb::object held() const { return info_fields(reader_.held()); }

 private:
  Session session_;
  std::string store_;
  Reader reader_;
};

void make_follower(Bound<Follower>* self, const std::string& store, const OptionalPath& trust, bool partial,
                   nb::handle options) {
  new (self) Bound<Follower>(store, options, FollowerOptions{.trust = trust_from(trust), .partial = partial});
}

nb::list load_step(Bound<Follower>& self, std::optional<std::uint64_t> step) {
  nb::list tensors;
  for (const TensorView& view :
       self.run([&](Follower& follower) { return follower.load(selector_from(step)); }))
    tensors.append(
        nb::make_tuple(view.name, view.dtype, view.shape, array_of(view.data, view.size, view.owner)));
  return tensors;
}

std::unique_ptr<FollowerUpdate> prepare_views(Bound<Follower>& self, nb::handle views,
                                              std::optional<std::uint64_t> step) {
  const TensorViews tensors = views_from(views);
  return self.run([&](Follower& follower) { return follower.prepare(tensors, selector_from(step)); });
}

void make_mirror(Bound<Mirror>* self, const std::string& store, const std::filesystem::path& directory,
                 const OptionalPath& trust, const OptionalPath& base, nb::handle options) {
  new (self)
      Bound<Mirror>(store, options, directory, PullerOptions{.trust = trust_from(trust), .base = base});
}

std::unique_ptr<FollowerUpdate> prepare_mirror(Bound<Mirror>& self, std::optional<std::uint64_t> step) {
  return self.run([&](Mirror& mirror) { return mirror.prepare(selector_from(step)); });
}

const Bindings kFollower([](nb::module_& module) {
  nb::class_<FollowerUpdate>(module, "Update")
      .def("step", [](const FollowerUpdate& update) { return info_fields(update.step()); })
      .def("tensor_count", &FollowerUpdate::tensor_count)
      .def("patch", patch_fields)
      .def("commit", commit_update);
  nb::class_<Bound<Follower>>(module, "Follower")
      .def("__init__", make_follower)
      .def("load", load_step)
      .def("prepare", prepare_views)
      .def("held", &Bound<Follower>::held);
  nb::class_<Bound<Mirror>>(module, "Mirror")
      .def("__init__", make_mirror)
      .def("prepare", prepare_mirror)
      .def("held", &Bound<Mirror>::held);
});

}  // namespace
}  // namespace pulsepack::python
