// The runs of a lab, and the origins that they share.
#include "pulsepack/detach.h"
#include "pulsepack/runs.h"
#include "support.h"

namespace pulsepack::python {
namespace {

using LocalPath = std::optional<std::filesystem::path>;

nb::list runs_below(const std::string& prefix, const LocalPath& trust, nb::handle options) {
  const std::vector<ListedRun> runs = on_store(prefix, options, [&](Store& opened, const Runtime& runtime) {
    return list_runs(opened, trust_from(trust), runtime);
  });
  nb::list listed;
  for (const ListedRun& run : runs) {
    nb::dict fields;
    fields["path"] = std::filesystem::path(run.path);
    if (run.error) {
      fields["error"] = python_error(*run.error);
    } else {
      fields["run"] = run.run.hex();
      fields["head"] = number_of(run.head);
      fields["steps"] = run.steps;
      fields["size"] = run.size;
      fields["forks"] = run.forks;
      fields["origin"] = origin_fields(run.origin);
      if (!run.origin_path.empty()) fields["origin_path"] = std::filesystem::path(run.origin_path);
    }
    listed.append(fields);
  }
  return listed;
}

nb::tuple detach_fork(const std::string& store, const LocalPath& base, const LocalPath& key,
                      const LocalPath& origin_key, const std::string& encoding, bool single_writer,
                      nb::handle options) {
  const DetachOptions wanted{{.key = key_from(key), .single_writer = single_writer},
                             encoding_from(encoding),
                             base,
                             key_from(origin_key)};
  const Detached detached = on_store(
      store, options, [&](Store& opened, const Runtime& runtime) { return detach(opened, wanted, runtime); });
  return nb::make_tuple(origin_fields(detached.origin), detached.size, detached.removed_pin);
}

const Bindings kLab([](nb::module_& module) {
  module.def("runs", runs_below);
  module.def("detach", detach_fork);
});

}  // namespace
}  // namespace pulsepack::python
