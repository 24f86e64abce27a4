#include <nanobind/stl/pair.h>

#include "publish/rank_share.h"
#include "support.h"

namespace pulsepack::python {
namespace {

ByteView rank_message(const nb::bytes& bytes) {
  return {static_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}

// Only the leader reads the keys, so the other ranks take the places alone.
PublisherOptions origin_place_from(nb::handle settings) {
  const nb::object origin = settings.attr("origin");
  if (origin.is_none()) return {};
  return {.origin =
              OriginOptions{.location = field<std::string>(origin, "location"),
                            .local_copy = field<std::optional<std::filesystem::path>>(origin, "local_copy")}};
}

class BoundRank {
 public:
  BoundRank(const std::string& store, bool is_leader, nb::handle settings, nb::handle options)
      : session_(options),
        store_(session_.open(store)),
        share_(with_given_origin(Repository(store_, session_.runtime()), origin_place_from(settings)),
               is_leader, encoding_from(field<std::string>(settings, "encoding")), session_.runtime()) {
    if (!is_leader) return;
    steps_ = std::make_unique<StepPublisher>(store_, publisher_options_from(settings), session_.runtime());
    session_.run([&] { steps_->reserve_origin(); });
  }

  void keep_copy_on_gpu() { share_.place_copy(CopyPlace::gpu); }
  void code_as_training_state() { share_.code_as_training_state(); }

  void capture(nb::handle views, const OwnedRanges& owned, nb::handle arrangement, CopyTime copy_time) {
    const TensorViews tensors = views_from(views);
    release();
    arranged_ = arrangement_from(arrangement);
    session_.run([&] {
      share_.capture(tensors, owned, arranged_,
                     steps_ ? steps_->exclusions_for(arranged_) : std::span<const std::string>(), copy_time);
    });
  }

  void release() {
    share_.release();
    arranged_ = {};
  }

  nb::bytes serve(const nb::bytes& order) {
    const ByteView message = rank_message(order);
    Bytes reply;
    session_.run([&] { reply = share_.serve(message); });
    return nb::bytes(reply.data(), reply.size());
  }

  nb::dict lead(nb::handle ask, std::optional<std::uint64_t> step,
                const std::map<std::string, std::string>& metadata, bool rewind) {
    const AskRanks ask_ranks = [&](const Bytes& order) {
      std::vector<std::optional<Bytes>> replies;
      with_gil([&] {
        const nb::object answers = ask(nb::bytes(order.data(), order.size()));
        for (const nb::handle answer : answers) {
          replies.emplace_back();
          if (answer.is_none()) continue;
          const ByteView reply = rank_message(nb::cast<nb::bytes>(answer));
          replies.back().emplace(reply.begin(), reply.end());
        }
      });
      return replies;
    };
    const StepOptions options{.step = step_from(step), .metadata = metadata, .rewind = rewind};
    Published published;
    session_.run([&] { published = lead_ranks(*steps_, share_.layout(), options, ask_ranks); });
    return published_fields(published);
  }

  nb::dict take_costs() { return session_.take_costs(); }

 private:
  Session session_;
  std::shared_ptr<Store> store_;
  Arrangement arranged_;
  RankShare share_;
  std::unique_ptr<StepPublisher> steps_;  // on the leader
};

const Bindings kRanks([](nb::module_& module) {
  nb::enum_<CopyTime>(module, "CopyTime")
      .value("AT_CAPTURE", CopyTime::at_capture)
      .value("AT_COMMIT", CopyTime::at_commit)
      .value("NEVER", CopyTime::never);
  nb::class_<BoundRank>(module, "Rank")
      .def(nb::init<const std::string&, bool, nb::handle, nb::handle>())
      .def("keep_copy_on_gpu", &BoundRank::keep_copy_on_gpu)
      .def("code_as_training_state", &BoundRank::code_as_training_state)
      .def("capture", &BoundRank::capture)
      .def("release", &BoundRank::release)
      .def("take_costs", &BoundRank::take_costs)
      .def("serve", &BoundRank::serve)
      .def("lead", &BoundRank::lead);
});

}  // namespace
}  // namespace pulsepack::python
