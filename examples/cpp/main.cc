// A trainer publishes three steps of made-up weights, and a worker follows them in place.
//
//   cmake -S examples/cpp -B /tmp/example && cmake --build /tmp/example && /tmp/example/example NEW_STORE
#include <pulsepack/error.h>
#include <pulsepack/follower.h>
#include <pulsepack/tensor_publisher.h>

#include <iostream>
#include <numeric>

namespace {

using Weights = std::vector<float>;

pulsepack::TensorViews views_of(Weights& weights) {
  return {{.name = "layer.weight",
           .dtype = "F32",
           .shape = {weights.size()},
           .data = weights.data(),
           .size = weights.size() * sizeof(float),
           .writable = true}};
}

void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

void publish_and_follow(const std::string& location) {
  Weights trained(100'000);
  std::iota(trained.begin(), trained.end(), 0.5F);
  Weights serving(trained.size());

  const auto key = pulsepack::SigningKey::generate();
  pulsepack::TensorPublisher publisher(pulsepack::open_store(location), {.writer = {.key = key}});
  pulsepack::Follower follower(pulsepack::open_store(location), {.trust = key.public_key()});

  for (std::size_t step = 0; step < 3; ++step) {
    for (std::size_t i = step; i < trained.size(); i += 100) trained[i] += 1;
    const pulsepack::Published published = publisher.publish(views_of(trained));

    // This fetches and verifies while the weights go on serving. Only the commit writes to them.
    if (const auto update = follower.prepare(views_of(serving))) update->commit();

    expect(serving == trained, "the worker's weights differ from the trainer's");
    expect(pulsepack::digest_tensors(views_of(serving)) == published.digests, "the digests differ");
    std::cout << "step " << pulsepack::number_of(published.step) << ": " << published.digests.weights.hex()
              << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    expect(argc == 2, "usage: example NEW_STORE");
    publish_and_follow(argv[1]);
  } catch (const pulsepack::Error& error) {
    std::cerr << pulsepack::name_of(error.error_class()) << ": " << error.what() << '\n';
    return static_cast<int>(error.error_class());
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
