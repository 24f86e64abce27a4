#include "pulsepack/loco.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "kernels/kernel_set.h"
#include "support.h"

namespace pulsepack::python {
namespace {

using BundleArray = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using KeyFile = std::optional<std::filesystem::path>;
using KeyFiles = std::vector<std::filesystem::path>;

// Python has checked that the views are of aligned, contiguous FP32 in host memory.
loco::Tensors floats_from(nb::handle views) {
  loco::Tensors tensors;
  for (const TensorView& view : views_from(views)) {
    auto* values = static_cast<float*>(const_cast<void*>(view.data));
    tensors.push_back({view.name, view.shape, {values, view.size / sizeof(float)}});
  }
  return tensors;
}

std::vector<PublicKey> public_keys_from(const KeyFiles& files) {
  std::vector<PublicKey> keys;
  for (const std::filesystem::path& file : files) keys.push_back(load_public_key(file));
  return keys;
}

loco::OuterSettings outer_from(nb::handle outer) {
  return {static_cast<float>(field<double>(outer, "lr")), static_cast<float>(field<double>(outer, "mu")),
          field<std::optional<std::uint32_t>>(outer, "divisor").value_or(0)};
}

nb::bytes loco_contribute(nb::handle theta, nb::handle local, nb::handle error, std::uint64_t round,
                          std::uint32_t rank, const std::string& gate, const KeyFile& key,
                          nb::handle options) {
  const std::array lists = {floats_from(theta), floats_from(local), floats_from(error)};
  const loco::ContributionOptions settings{{}, round, rank, loco::gate_named(gate), key_from(key)};
  Session session(options);
  const Bytes bundle = session.result_of(
      [&] { return loco::contribute(lists[0], lists[1], lists[2], settings, session.runtime()); });
  return nb::bytes(bundle.data(), bundle.size());
}

void loco_take_back(nb::handle error, const BundleArray& bundle, nb::handle options) {
  const loco::Tensors buffer = floats_from(error);
  Session session(options);
  session.run([&] { loco::take_back(buffer, {bundle.data(), bundle.size()}, session.runtime()); });
}

std::string loco_outer_step(nb::handle theta, nb::handle momentum, const std::vector<BundleArray>& bundles,
                            nb::handle outer, const KeyFiles& trust, nb::handle options) {
  const std::array lists = {floats_from(theta), floats_from(momentum)};
  const loco::OuterSettings settings = outer_from(outer);
  std::vector<ByteView> views;
  views.reserve(bundles.size());
  for (const BundleArray& bundle : bundles) views.emplace_back(bundle.data(), bundle.size());
  Session session(options);
  const Digest digest = session.result_of([&] {
    return loco::outer_step(lists[0], lists[1], views, settings, public_keys_from(trust), session.runtime());
  });
  return digest.hex();
}

loco::TrainerOptions trainer_options_from(nb::handle settings) {
  return {field<std::uint32_t>(settings, "rank"),
          field<std::uint32_t>(settings, "trainers"),
          loco::gate_named(field<std::string>(settings, "gate")),
          outer_from(settings.attr("outer")),
          key_from(field<KeyFile>(settings, "key")),
          public_keys_from(field<KeyFiles>(settings, "trust")),
          std::chrono::milliseconds(static_cast<std::int64_t>(1000 * field<double>(settings, "deadline"))),
          field<std::uint32_t>(settings, "quorum"),
          kept_path(settings, "state_dir")};
}

// Python keeps the store object and the tensors alive.
class BoundTrainer {
 public:
  BoundTrainer(const std::string& store, nb::handle theta, nb::handle momentum, nb::handle error,
               nb::handle settings, nb::handle options)
      : session_(options) {
    const std::array lists = {floats_from(theta), floats_from(momentum), floats_from(error)};
    const loco::TrainerOptions trainer_options = trainer_options_from(settings);
    const std::shared_ptr<Store> opened = session_.open(store);
    session_.run(
        [&] { trainer_.emplace(opened, lists[0], lists[1], lists[2], trainer_options, session_.runtime()); });
  }

  nb::dict sync(nb::handle local) {
    const loco::Tensors weights = floats_from(local);
    const loco::Synced synced = session_.result_of([&] { return trainer().sync(weights); });
    nb::dict fields;
    fields["round"] = synced.round;
    fields["included"] = synced.included;
    fields["members"] = synced.members;
    fields["entries"] = synced.entries;
    fields["size"] = synced.size;
    return fields;
  }

  std::pair<std::uint64_t, std::string> head() { return {trainer().round(), trainer().digest().hex()}; }
  void snapshot() {
    session_.run([&] { trainer().snapshot(); });
  }
  std::uint64_t clean(std::uint64_t keep_rounds) {
    return session_.result_of([&] { return trainer().clean(keep_rounds); });
  }

 private:
  loco::Trainer& trainer() { return trainer_.value(); }

  Session session_;
  std::optional<loco::Trainer> trainer_;
};

std::vector<std::string_view> instruction_set_names() {
  std::vector<std::string_view> names;
  for (const KernelSet& set : available_kernels()) names.push_back(set.name);
  return names;
}

const Bindings kLoco([](nb::module_& module) {
  module.def("loco_contribute", loco_contribute)
      .def("loco_take_back", loco_take_back)
      .def("loco_outer_step", loco_outer_step)
      .def("instruction_sets", instruction_set_names)
      .def("force_instruction_set", force_kernels);
  nb::class_<BoundTrainer>(module, "LocoTrainer")
      .def(nb::init<const std::string&, nb::handle, nb::handle, nb::handle, nb::handle, nb::handle>())
      .def("sync", &BoundTrainer::sync)
      .def("head", &BoundTrainer::head)
      .def("snapshot", &BoundTrainer::snapshot)
      .def("clean", &BoundTrainer::clean);
});

}  // namespace
}  // namespace pulsepack::python
