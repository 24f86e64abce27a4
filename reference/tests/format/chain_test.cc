#include "format/chain.h"

#include "support/helpers.h"

namespace pulsepack {
namespace {

TEST(ChainBody, KeepsTagsAndSettingsAndRefusesBadNames) {
  const ObjectRef ref{"manifests/1-a", 100};
  Chain chain{.write_features = {"settings", "tags"},
              .generation = 1,
              .commits = {Commit{}},
              .records = {.steps = {{1, Step{5}, ref, {{kNoBase, ref}}}}},
              .tags = {{"tag-a", 1}, {"tag-b", 1}},
              .settings = {.bucket = {{"opt-a", "1"}, {"opt-b", "2"}}}};
  EXPECT_EQ(decode_chain(encode_chain(chain)), chain);
  for (const std::string_view name : {"tag-a", "opt-a"}) {
    Bytes body = encode_chain(chain);
    body.at(text_of(body).find(name) + 4) = 'b';
    EXPECT_ERROR(malformed, "repeated or out of order", decode_chain(body));
  }
  chain.tags = {{"latest", 1}};
  EXPECT_ERROR(malformed, "invalid", decode_chain(encode_chain(chain)));
}

}  // namespace
}  // namespace pulsepack
