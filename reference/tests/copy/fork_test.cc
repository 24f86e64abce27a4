#include "pulsepack/copy.h"
#include "pulsepack/publish.h"
#include "pulsepack/verify.h"
#include "support/hooked_store.h"

namespace pulsepack::test {
namespace {

TEST(CopyOfFork, KeepsThePartsOfTheOriginThatHadArrived) {
  const TempDir folder;
  const PublisherOptions plain{.digest = DigestScheme::xxh3};
  PublisherOptions forking = plain;
  forking.origin = {folder / "parent"};
  write_bytes(folder / "weights", random_bytes(72 * kMiB, 1));
  Publisher(open_store(folder / "parent"), plain).publish(folder / "weights");
  const std::shared_ptr<Store> fork = open_store(folder / "fork");
  Publisher(fork, forking).publish(folder / "weights");

  HookedStore mirror;
  mirror.after_write = [&](std::string_view, const std::string& key) {
    if (key == "origin-blocks") mirror.refuse("put", "anchors/");
  };
  EXPECT_ERROR(unavailable, "", copy_store(*fork, mirror));
  mirror.before = mirror.after_write = nullptr;
  EXPECT_LT(copy_store(*fork, mirror).size, 9 * kMiB);
  EXPECT_TRUE(verify(mirror, {.deep = true}).damage.empty());
}

}  // namespace
}  // namespace pulsepack::test
