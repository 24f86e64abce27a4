#include "format/manifest.h"

#include <set>

#include "format/features.h"
#include "format/flat.h"
#include "format/limits.h"
#include "manifest_generated.h"

namespace pulsepack {
namespace {

FlatOffset<fb::MetadataEntry> write_metadata_entry(FlatBuilder& builder, const Metadata::value_type& entry) {
  const auto key = builder.CreateString(entry.first);
  return fb::CreateMetadataEntry(builder, key, builder.CreateString(entry.second));
}

Metadata read_metadata(FlatReader& reader, const fb::Manifest& flat) {
  Metadata metadata = reader.sorted_map(flat.metadata(), "metadata key", [&](const fb::MetadataEntry& entry) {
    return std::pair(reader.text(entry.key(), "key"), reader.text(entry.value(), "value"));
  });
  check_metadata_size(metadata);
  return metadata;
}

// Refuses, before anything is fetched, page lists that are too large, or that repeat a page to multiply its
// cost.
void check_page_lists(const Manifest& manifest) {
  std::uint64_t size = 0;
  for (const auto* pages : {&manifest.file_pages, &manifest.tensor_pages, &manifest.digest_pages}) {
    for (const Page& page : *pages) size += page.size();
  }
  if (size > limits::kLayoutSize)
    fail(ErrorClass::limit, "its pages are larger than {} bytes", limits::kLayoutSize);
  std::set<Digest> seen;
  for (const auto* pages : {&manifest.file_pages, &manifest.tensor_pages}) {
    for (const Page& page : *pages) {
      if (page.stored && !seen.insert(page.stored->sha256).second) {
        fail(ErrorClass::malformed, "it lists the page {} twice", page.stored->key);
      }
    }
  }
}

}  // namespace

std::vector<ObjectRef> Manifest::stored_pages() const {
  std::vector<ObjectRef> refs;
  for (const auto* pages : {&file_pages, &tensor_pages, &digest_pages}) {
    for (const Page& page : *pages) {
      if (page.stored) refs.push_back(*page.stored);
    }
  }
  return refs;
}

void check_metadata_size(const Metadata& metadata) {
  std::uint64_t size = 0;
  for (const auto& [key, value] : metadata) size += key.size() + value.size();
  if (metadata.size() > limits::kMetadataEntries || size > limits::kMetadataSize) {
    fail(ErrorClass::limit, "a step's metadata is limited to {} entries and {} bytes",
         limits::kMetadataEntries, limits::kMetadataSize);
  }
}

Bytes encode_manifest(const Manifest& manifest) {
  FlatBuilder builder;
  const auto file_pages = write_tables(builder, manifest.file_pages, write_page);
  const auto tensor_pages = write_tables(builder, manifest.tensor_pages, write_page);
  const auto digest_pages = write_tables(builder, manifest.digest_pages, write_page);
  const auto metadata = write_tables(builder, manifest.metadata, write_metadata_entry);
  features::Names named = features::of_layout(manifest.has_segments);
  if (manifest.digest_scheme == DigestScheme::xxh3) named.emplace_back(features::kXxh3);
  const auto read_features = named.empty() ? 0 : write_features(builder, named);
  return finish_flat(
      object_header(ObjectKind::manifest), builder,
      fb::CreateManifest(builder, read_features, FlatStruct<fb::Id>(manifest.run).get(),
                         number_of(manifest.step), FlatHash(manifest.parent).get(),
                         FlatHash(manifest.digests.weights).get(),
                         FlatHash(manifest.digests.checkpoint).get(), manifest.size, file_pages, tensor_pages,
                         digest_pages, metadata, manifest.published_at, manifest.save.saved_at,
                         manifest.save.output_folder, manifest.save.in_doubt, manifest.save.is_final,
                         manifest.save.series, manifest.save.rewound_at, manifest.keeps_spares));
}

Manifest decode_manifest(ByteView object) {
  FlatReader reader(body_of(object, ObjectKind::manifest));
  const auto& flat = reader.root<fb::Manifest>();
  const features::Names named = reader.refuse_features(flat.read_features(), features::List::manifest_read);
  const auto read_page = [&](const fb::Page& page) { return reader.page(page); };
  Manifest manifest{.run = std::bit_cast<RunId>(FlatReader::required(flat.run(), "run")),
                    .step = Step{flat.step()},
                    .digests = FlatReader::digests(flat),
                    .size = flat.size(),
                    .file_pages = reader.tables(flat.file_pages(), read_page),
                    .tensor_pages = reader.tables(flat.tensor_pages(), read_page),
                    .digest_pages = reader.tables(flat.digest_pages(), read_page),
                    .metadata = read_metadata(reader, flat),
                    .published_at = flat.published_at(),
                    .save = {flat.saved_at(), flat.output_folder(), flat.in_doubt(), flat.is_final(),
                             flat.series(), flat.rewound_at()},
                    .has_segments = features::has(named, features::kSegments),
                    .keeps_spares = flat.keeps_spares(),
                    .digest_scheme = features::digest_scheme_in(named)};
  if (flat.parent() != nullptr) manifest.parent = FlatReader::digest(flat.parent(), "parent");
  check_page_lists(manifest);
  return manifest;
}

}  // namespace pulsepack
