// Limits that no conformance case can reach, because their input is too large.
#include "format/limits.h"

#include "format/envelope.h"
#include "format/layout_pages.h"
#include "format/manifest.h"
#include "support/helpers.h"

namespace pulsepack {
namespace {

// Covers LIM-2.
TEST(FormatLimits, ALayoutHasAtMostSoManyEntries) {
  EXPECT_ERROR(limit, "files", Layout(std::vector<FileEntry>(limits::kFiles + 1), {}));
  EXPECT_ERROR(limit, "tensors", Layout({}, std::vector<TensorEntry>(limits::kTensors + 1)));
}

TEST(FormatLimits, PagesAreCountedAsTheyCome) {
  const Bytes page = encode_file_pages(std::vector<FileEntry>{{"a"}}).front();
  std::vector<FileEntry> files(limits::kFiles - 1);
  decode_page(page, files);
  EXPECT_ERROR(limit, "entries", decode_page(page, files));
}

TEST(FormatLimits, APageListedTwiceIsRefusedBeforeItIsFetched) {
  const Page page{.stored = ObjectRef{"manifests/0-page", 100}};
  EXPECT_ERROR(malformed, "twice", decode_manifest(encode_manifest({.tensor_pages = {page, page}})));
}

TEST(FormatLimits, RotationStopsAtTheLastKey) {
  const SigningKey key = SigningKey::generate();
  RunIdentity identity{.keys = std::vector<KeyGrant>(limits::kSigningKeys - 1)};
  identity.rotate(key, key.public_key(), 1);
  EXPECT_ERROR(limit, "keys", identity.rotate(key, key.public_key(), 2));
}

}  // namespace
}  // namespace pulsepack
