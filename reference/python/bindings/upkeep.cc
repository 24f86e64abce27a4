// Checking, mirroring and compacting a store.
#include "pulsepack/compact.h"
#include "pulsepack/copy.h"
#include "pulsepack/verify.h"
#include "support.h"

namespace pulsepack::python {
namespace {

using OptionalPath = std::optional<std::filesystem::path>;

nb::dict verify_whole_store(const std::string& store, bool deep, const OptionalPath& trust,
                            nb::handle options) {
  const Verified verified = on_store(store, options, [&](Store& opened, const Runtime& runtime) {
    return verify(opened, {trust_from(trust), deep}, runtime);
  });
  const Damage& damage = verified.damage;
  nb::list faults;
  for (const Fault& fault : damage.faults)
    faults.append(nb::make_tuple(fault.object, std::string(name_of(fault.error_class)), fault.message));
  nb::list lost_steps;
  for (const LostStep& lost : damage.lost_steps)
    lost_steps.append(nb::make_tuple(number_of(lost.step), lost.manifest.hex(), lost.abandoned));
  nb::list lost_ranges;
  for (const LostRange& range : damage.lost_ranges)
    lost_ranges.append(nb::make_tuple(number_of(range.lowest), number_of(range.highest)));
  nb::dict fields;
  fields["run"] = verified.run.hex();
  fields["generation"] = verified.generation;
  fields["key"] = verified.key ? nb::cast(verified.key->hex()) : nb::none();
  fields["steps"] = verified.steps;
  fields["objects"] = verified.objects;
  fields["size"] = verified.size;
  fields["faults"] = faults;
  fields["lost_steps"] = lost_steps;
  fields["lost_ranges"] = lost_ranges;
  fields["origin"] = origin_fields(verified.origin);
  fields["hints"] = hint_pairs(damage.hints());
  fields["exit_code"] = damage.empty() ? 0 : static_cast<int>(damage.error_class());
  return fields;
}

nb::dict verify_one_step(const std::string& store, const std::string& step, const OptionalPath& against,
                         const OptionalPath& trust, nb::handle options) {
  const VerifiedStep verified = on_store(store, options, [&](Store& opened, const Runtime& runtime) {
    return verify_step(opened, {selector_from(step), trust_from(trust), against}, runtime);
  });
  nb::dict fields = step_fields(verified.step, verified.manifest, verified.digests);
  fields["deltas"] = verified.deltas;
  fields["pruned_files"] = verified.pruned_files;
  fields["differences"] = nb::tuple(nb::cast(verified.differences));
  fields["same_weights"] = against ? nb::cast(verified.same_weights) : nb::none();
  return fields;
}

nb::dict copy_to_mirror(const std::string& source, const std::string& destination, bool deletes,
                        const OptionalPath& trust, bool single_writer, nb::handle options) {
  Session session(options);
  const CopyOptions wanted{
      .trust = trust_from(trust), .single_writer = single_writer, .delete_dropped = deletes};
  const Copied copied = session.result_of([&] {
    return copy_store(*session.open(source), *session.open(destination), wanted, session.runtime());
  });
  nb::list deleted_steps;
  for (const Step step : copied.deleted_steps) deleted_steps.append(number_of(step));
  nb::dict fields;
  fields["head"] = number_of(copied.head);
  fields["generation"] = copied.generation;
  fields["was_current"] = copied.was_current;
  fields["objects"] = copied.objects;
  fields["size"] = copied.size;
  fields["mended_objects"] = copied.mended_objects;
  fields["deleted_objects"] = copied.deleted_objects;
  fields["deleted_size"] = copied.deleted_size;
  fields["deleted_steps"] = nb::tuple(deleted_steps);
  return fields;
}

nb::list compact_store(const std::string& store, const OptionalPath& key, const std::string& encoding,
                       bool single_writer, nb::handle options) {
  const CompactOptions wanted{{.key = key_from(key), .single_writer = single_writer},
                              encoding_from(encoding)};
  const std::vector<MergedDelta> added = on_store(store, options, [&](Store& opened, const Runtime& runtime) {
    return compact(opened, wanted, runtime);
  });
  nb::list deltas;
  for (const MergedDelta& delta : added)
    deltas.append(nb::make_tuple(number_of(delta.base), number_of(delta.target), delta.size, delta.replaces));
  return deltas;
}

const Bindings kUpkeep([](nb::module_& module) {
  module.def("verify", verify_whole_store);
  module.def("verify_step", verify_one_step);
  module.def("copy", copy_to_mirror);
  module.def("compact", compact_store);
});

}  // namespace
}  // namespace pulsepack::python
