// Moves made-up weights from a trainer to a worker: first as a delta in memory, and then through a store.
//
//   cc -std=c99 examples/c/main.c $(pkg-config --cflags --libs pulsepack) -o example && ./example NEW_STORE
#include <pulsepack/pulsepack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 100000 };
static uint16_t trained[COUNT], serving[COUNT];  // the bits of BF16 values

static void expect(int holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "%s\n", otherwise);
  exit(EXIT_FAILURE);
}

static void check(pulsepack_status status) { expect(status == PULSEPACK_OK, pulsepack_error_message()); }

static pulsepack_tensors* tensors_of(uint16_t* weights) {
  const uint64_t shape[] = {COUNT};
  const pulsepack_tensor tensor = {.name = "layer.weight",
                                   .dtype = "BF16",
                                   .shape = shape,
                                   .rank = 1,
                                   .data = weights,
                                   .size = sizeof trained};
  pulsepack_tensors* tensors;
  check(pulsepack_tensors_new(&tensor, 1, &tensors));
  return tensors;
}

static void train(void) {
  for (size_t i = 0; i < COUNT; i += 100) ++trained[i];
}

static void diff_and_patch(const pulsepack_tensors* trainer, const pulsepack_tensors* worker) {
  pulsepack_delta* delta;
  const void* bytes;
  size_t size;
  train();
  check(pulsepack_diff(worker, trainer, NULL, &delta));
  check(pulsepack_delta_bytes(delta, &bytes, &size));
  check(pulsepack_patch(worker, bytes, size, NULL));
  expect(memcmp(serving, trained, sizeof trained) == 0, "the patched weights differ");
  printf("delta: %zu bytes for %zu\n", size, sizeof trained);
  pulsepack_delta_free(delta);
}

static void publish_and_follow(const pulsepack_tensors* trainer, const pulsepack_tensors* worker,
                               const char* store) {
  const pulsepack_options options = {.struct_size = sizeof options, .threads = 2};
  pulsepack_publisher* publisher;
  pulsepack_follower* follower;
  check(pulsepack_publisher_open(store, &options, &publisher));
  check(pulsepack_follower_open(store, &options, &follower));
  for (unsigned step = 0; step < 3; ++step) {
    pulsepack_step published;
    pulsepack_update* update;
    pulsepack_digests digests;
    train();
    check(pulsepack_publish(publisher, trainer, step, NULL, &published));

    check(pulsepack_follower_prepare(follower, worker, PULSEPACK_LATEST, &update));
    if (update != NULL) check(pulsepack_update_commit(update));
    pulsepack_update_free(update);

    expect(memcmp(serving, trained, sizeof trained) == 0, "the worker's weights differ from the trainer's");
    check(pulsepack_digest(worker, &options, &digests));
    expect(memcmp(&digests, &published.digests, sizeof digests) == 0, "the digests differ");
    printf("step %u: ", step);
    for (size_t i = 0; i < sizeof digests.weights; ++i) printf("%02x", digests.weights[i]);
    printf("\n");
  }
  pulsepack_follower_free(follower);
  pulsepack_publisher_free(publisher);
}

int main(int argc, char** argv) {
  expect(argc == 2, "usage: example NEW_STORE");
  for (size_t i = 0; i < COUNT; ++i) trained[i] = serving[i] = (uint16_t)(0x3C00 + i % 251);
  pulsepack_tensors* trainer = tensors_of(trained);
  pulsepack_tensors* worker = tensors_of(serving);
  diff_and_patch(trainer, worker);
  publish_and_follow(trainer, worker, argv[1]);
  pulsepack_tensors_free(worker);
  pulsepack_tensors_free(trainer);
  return EXIT_SUCCESS;
}
