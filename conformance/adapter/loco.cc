#include "loco.h"

#include <numeric>

#include "base/file.h"
#include "loco/sealed_state.h"

namespace pulsepack {
namespace {

// The request's tensors, with the values of one of its files, or else zeros.
class FloatFile {
 public:
  explicit FloatFile(const Json& request, const char* field = nullptr) {
    std::vector<std::size_t> ends = {0};
    for (const Json& tensor : request.at("tensors")) {
      const auto shape = tensor.at("shape").get<std::vector<std::uint64_t>>();
      tensors_.push_back({text_at(tensor, "name"), shape});
      ends.push_back(ends.back() +
                     std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies()));
    }
    values_.resize(ends.back());
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      tensors_[i].values = std::span(values_).subspan(ends[i], ends[i + 1] - ends[i]);
    }
    if (field == nullptr || request.at(field).is_null()) return;
    File::open(text_at(request, field))
        .read_at(0, {reinterpret_cast<std::uint8_t*>(values_.data()), values_.size() * sizeof(float)});
  }
  FloatFile(const FloatFile&) = delete;

  const loco::Tensors& tensors() const { return tensors_; }

  void save(const Json& request, const char* name) const {
    const fs::path out = text_at(request, "out");
    fs::create_directories(out);
    File::create(out / name).write_at(0, loco::bytes_of_floats(values_));
  }

 private:
  std::vector<float> values_;
  loco::Tensors tensors_;
};

std::vector<PublicKey> trusted_keys(const Json& request) {
  std::vector<PublicKey> keys;
  for (const Json& key : request.at("trust"))
    keys.push_back(PublicKey::from_hex(key.get<std::string>()).value());
  return keys;
}

}  // namespace

Json serve_loco_contribute(const Json& request) {
  const FloatFile theta(request, "theta");
  const FloatFile local(request, "local");
  const FloatFile error(request, "error");
  const Bytes bundle = loco::contribute(
      theta.tensors(), local.tensors(), error.tensors(),
      {hex_at<RunId>(request, "run").value(), std::stoull(text_at(request, "round")),
       request.at("rank").get<std::uint32_t>(), request.at("gate").get<loco::Gate>(), key_of(request)});
  File::create(text_at(request, "bundle")).write_at(0, bundle);
  error.save(request, "kept");
  loco::take_back(error.tensors(), bundle);
  error.save(request, "taken_back");
  return {};
}

Json serve_loco_step(const Json& request) {
  const FloatFile theta(request, "theta");
  const FloatFile momentum(request, "momentum");
  std::vector<Bytes> bundles;
  for (const Json& path : request.at("bundles")) bundles.push_back(read_file(path.get<std::string>(), kGiB));
  const auto float_at = [&](const char* field) {
    return std::bit_cast<float>(request.at(field).get<std::uint32_t>());
  };
  loco::outer_step(theta.tensors(), momentum.tensors(), std::vector<ByteView>(bundles.begin(), bundles.end()),
                   {float_at("lr"), float_at("mu"), request.at("divisor").get<std::uint32_t>()},
                   trusted_keys(request));
  theta.save(request, "theta");
  momentum.save(request, "momentum");
  return {};
}

Json serve_loco_replay(const Json& request) {
  const FloatFile theta(request, "theta");
  const FloatFile momentum(request);
  const loco::SharedState state(theta.tensors(), momentum.tensors());
  const loco::RoundStore rounds(Repository(open_store(text_at(request, "store"))), trusted_keys(request));
  ThreadPool pool(2);
  const Runtime runtime;
  loco::SealedState sealed(rounds, state, pool, runtime);
  sealed.join();
  sealed.catch_up();
  theta.save(request, "theta");
  momentum.save(request, "momentum");
  return {};
}

}  // namespace pulsepack
