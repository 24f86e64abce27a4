#include "pulsepack/tensor_publisher.h"
#include "support.h"

namespace pulsepack::python {
namespace {

class BoundPublisher {
 public:
  BoundPublisher(std::string store, nb::handle settings, nb::handle options)
      : session_(options),
        store_(std::move(store)),
        publisher_(session_.open_and_resolve(store_), publisher_options_from(settings), session_.runtime()) {
    session_.run([&] { publisher_.reserve_origin(); });
  }

  void keep_copy_on_gpu() { publisher_.place_copy(CopyPlace::gpu); }

  void capture(nb::handle views, nb::handle arrangement) {
    const TensorViews tensors = views_from(views);
    const Arrangement arranged = arrangement_from(arrangement);
    resume_if_stopped();
    session_.run([&] { publisher_.capture(tensors, arranged); });
  }

  nb::dict publish(std::optional<std::uint64_t> step, const std::map<std::string, std::string>& metadata,
                   bool rewind) {
    const StepOptions options{.step = step_from(step), .metadata = metadata, .rewind = rewind};
    return published_fields(session_.result_of([&] { return publisher_.publish_captured(options); }));
  }

  nb::dict capture_and_publish(nb::handle views, nb::handle arrangement, std::optional<std::uint64_t> step,
                               const std::map<std::string, std::string>& metadata, bool rewind) {
    const TensorViews tensors = views_from(views);
    const Arrangement arranged = arrangement_from(arrangement);
    resume_if_stopped();
    const StepOptions options{.step = step_from(step), .metadata = metadata, .rewind = rewind};
    return published_fields(
        session_.result_of([&] { return publisher_.publish(tensors, options, arranged); }));
  }

  void finish() {
    resume_if_stopped();
    session_.run([&] { publisher_.finish(); });
  }
  nb::dict take_costs() { return session_.take_costs(); }
  void cancel() { session_.cancel(); }

 private:
  void resume_if_stopped() {
    if (session_.renew()) session_.run([&] { publisher_.resume(session_.open(store_), session_.runtime()); });
  }

  Session session_;
  std::string store_;
  TensorPublisher publisher_;
};

const Bindings kPublisher([](nb::module_& module) {
  nb::class_<BoundPublisher>(module, "Publisher")
      .def(nb::init<std::string, nb::handle, nb::handle>())
      .def("keep_copy_on_gpu", &BoundPublisher::keep_copy_on_gpu)
      .def("capture", &BoundPublisher::capture)
      .def("publish", &BoundPublisher::publish)
      .def("capture_and_publish", &BoundPublisher::capture_and_publish)
      .def("take_costs", &BoundPublisher::take_costs)
      .def("finish", &BoundPublisher::finish)
      .def("cancel", &BoundPublisher::cancel);
});

}  // namespace
}  // namespace pulsepack::python
