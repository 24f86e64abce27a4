#include "chain_generated.h"
#include "format/chain.h"
#include "format/flat.h"
#include "format/layout_pages.h"
#include "manifest_generated.h"
#include "support/helpers.h"

namespace pulsepack {
namespace {

// Puts the field out of the buffer, or misaligns it.
void misplace(const void* table, flatbuffers::voffset_t slot, bool is_outside) {
  auto* entry = const_cast<std::uint8_t*>(static_cast<const flatbuffers::Table*>(table)->GetVTable()) + slot;
  store_le<std::uint16_t>(entry, is_outside ? 0xfff8 : load_le<std::uint16_t>(entry) + 1);
}

TEST(Features, FieldsOfTheChainAreCheckedOnlyWhereTheFeatureIsNamed) {
  const ObjectRef ref{"manifests/1-a", 100};
  const Chain chain{.write_features = {"file-milestones", "settings", "tags"},
                    .generation = 1,
                    .commits = {Commit{}},
                    .records = {.steps = {{1, Step{5}, ref, {{kNoBase, ref}}}}},
                    .retention = Retention{.files = {{"*.pt", 1, 10}}},
                    .tags = {{"best", 1}},
                    .settings = {.exclude = {"*.env"}}};
  for (const std::string& feature : chain.write_features) {
    for (const bool is_outside : {true, false}) {
      Bytes body = encode_chain(chain);
      const fb::Chain* flat = fb::GetChain(body.data());
      Chain without = chain;
      if (feature == "tags") {
        misplace(flat, fb::Chain::VT_TAGS, is_outside);
        without.tags.clear();
      } else if (feature == "settings") {
        misplace(flat, fb::Chain::VT_SETTINGS, is_outside);
        without.settings = {};
      } else {
        misplace(flat->retention()->files()->Get(0), fb::FileRetention::VT_KEEP_EVERY, is_outside);
        without.retention.value().files[0].keep_every = 0;
      }
      EXPECT_ERROR(malformed, "FlatBuffer", decode_chain(body));
      body.at(text_of(body).find(feature)) = '_';
      std::ranges::find(without.write_features, feature)->front() = '_';
      EXPECT_EQ(decode_chain(body), without) << feature;
    }
  }
}

TEST(Features, FieldsOfAFileAreCheckedOnlyWithSegments) {
  const std::vector<FileEntry> plain{{"model.pt", FileKind::opaque, 9}};
  const std::vector<FileEntry> cut{{"model.pt", FileKind::opaque, 9, {{2, 4}}}};
  for (const auto slot : {fb::File::VT_SEGMENTS, fb::File::VT_PLAIN_HASH}) {
    for (const bool is_outside : {true, false}) {
      Bytes page = encode_file_pages(cut).at(0);
      misplace(flatbuffers::GetRoot<fb::FilePage>(&page[kHeaderSize])->files()->Get(0), slot, is_outside);
      std::vector<FileEntry> files;
      EXPECT_ERROR(malformed, "FlatBuffer", decode_page(page, files, true));
      decode_page(page, files, false);
      EXPECT_EQ(files, plain);
    }
  }
}

TEST(Features, EachHasOnePlace) {
  using features::List;
  for (const List list : {List::manifest_read, List::chain_write, List::other}) {
    for (const std::string name : {"segments", "tags", "file-milestones", "settings"}) {
      if (list == (name == "segments" ? List::manifest_read : List::chain_write)) {
        features::check_supported({name, name}, list);
      } else {
        EXPECT_ERROR(unsupported, "belongs only in", features::check_supported({"later", name}, list));
      }
    }
    EXPECT_ERROR(unsupported, "upgrade", features::check_supported({"Tags"}, list));
  }
}

}  // namespace
}  // namespace pulsepack
