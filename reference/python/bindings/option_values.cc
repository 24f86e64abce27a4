// The command line's own parsers, so that an option of pulsepack-sync is spelled as that of any verb.
#include "base/option_values.h"

#include "pulsepack/options.h"
#include "support.h"

namespace pulsepack::python {
namespace {

const Bindings kOptionValues([](nb::module_& module) {
  module.def("parse_seconds", [](const std::string& text) {
    return std::chrono::duration<double>(parse_duration(text)).count();
  });
  module.def("parse_bytes_per_second",
             [](const std::string& text) { return static_cast<std::uint64_t>(parse_bandwidth(text) / 8); });
  module.def("check_tag_name", [](const std::string& name) { check_tag_name(name); });
});

}  // namespace
}  // namespace pulsepack::python
