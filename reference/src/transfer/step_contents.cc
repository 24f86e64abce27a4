#include "transfer/step_contents.h"

#include <algorithm>

#include "base/fail.h"
#include "base/sha256.h"
#include "format/layout_pages.h"
#include "format/limits.h"
#include "transfer/fetch.h"

namespace pulsepack {
namespace {

// A layout rarely changes, so later steps can share its pages. Digests change at every step, and a reader
// saves a request if they are inlined.
constexpr std::size_t kLargestInlinedLayoutPage = kKiB;
constexpr std::size_t kLargestInlinedDigestPage = kMiB;

template <typename Entry>
std::vector<Entry> fetch_entries(Store& store, const std::vector<Page>& pages, const std::string& owner) {
  std::vector<Entry> entries;
  for (const Page& page : pages)
    parse_page(store, page, owner, [&](ByteView object) { decode_page(object, entries); });
  return entries;
}

std::shared_ptr<const Layout> fetch_layout(Store& store, const StepContents& contents,
                                           const StepContents* known) {
  const Manifest& manifest = contents.manifest;
  const bool same_files = known != nullptr && known->manifest.file_pages == manifest.file_pages;
  const bool same_tensors = known != nullptr && known->manifest.tensor_pages == manifest.tensor_pages;
  if (same_files && same_tensors) return known->layout;
  auto files = same_files ? known->layout->files()
                          : fetch_entries<FileEntry>(store, manifest.file_pages, contents.ref.key);
  auto tensors = same_tensors ? known->layout->tensors()
                              : fetch_entries<TensorEntry>(store, manifest.tensor_pages, contents.ref.key);
  return std::make_shared<const Layout>(std::move(files), std::move(tensors));
}

}  // namespace

Manifest fetch_manifest(Store& store, const RunId& run, const StepRecord& record) {
  return blaming(record.manifest.key, [&] {
    Manifest manifest = decode_manifest(fetch_object(store, record.manifest));
    if (manifest.run != run || manifest.step != record.step) {
      fail(ErrorClass::malformed, "it belongs to another run or step than the chain says");
    }
    return manifest;
  });
}

StepContents fetch_contents(Store& store, const RunId& run, const StepRecord& record,
                            const StepContents* known) {
  if (known != nullptr && known->ref == record.manifest) return *known;
  return blaming(record.manifest.key, [&] {
    StepContents contents{record.manifest, fetch_manifest(store, run, record)};
    contents.layout = fetch_layout(store, contents, known);
    contents.items = fetch_entries<ItemDigest>(store, contents.manifest.digest_pages, contents.ref.key);
    if (contents.items.size() != contents.layout->items().size() ||
        contents.manifest.size != contents.layout->total_size()) {
      fail(ErrorClass::malformed, "its size or its number of digests does not fit its files and tensors");
    }
    if (digests_of(*contents.layout, contents.items) != contents.manifest.digests) {
      fail(ErrorClass::mismatch, "its digests do not follow from its pages");
    }
    return contents;
  });
}

StepContents write_contents(Attempt& attempt, Manifest manifest, std::shared_ptr<const Layout> layout,
                            std::vector<ItemDigest> items, const StepContents* parent) {
  const std::string label = fmt::format("step{}.", number_of(manifest.step));
  const std::vector<ObjectRef> reusable =
      parent != nullptr ? parent->manifest.stored_pages() : std::vector<ObjectRef>();
  std::uint64_t pages_size = 0;
  const auto place = [&](std::vector<Bytes> objects, const char* suffix, std::size_t largest_inlined) {
    std::vector<Page> pages;
    for (Bytes& object : objects) {
      pages_size += object.size();
      if (pages_size > limits::kLayoutSize) {
        fail(ErrorClass::limit, "the names, shapes and digests of the checkpoint take more than {} bytes",
             limits::kLayoutSize);
      }
      if (object.size() <= largest_inlined) {
        pages.push_back({.inlined = std::move(object)});
        continue;
      }
      const auto same = std::ranges::find(reusable, sha256(object), &ObjectRef::sha256);
      pages.push_back(
          {.stored = same != reusable.end() ? *same : attempt.put_new("manifests", label + suffix, object)});
    }
    return pages;
  };
  manifest.file_pages = place(encode_file_pages(layout->files()), "files", kLargestInlinedLayoutPage);
  manifest.tensor_pages = place(encode_tensor_pages(layout->tensors()), "tensors", kLargestInlinedLayoutPage);
  manifest.digest_pages = place(encode_digest_pages(items), "digests", kLargestInlinedDigestPage);
  manifest.digests = digests_of(*layout, items);
  manifest.size = layout->total_size();
  if (parent != nullptr) manifest.parent = parent->ref.sha256;
  ObjectRef ref = attempt.put_new("manifests", label + "manifest", encode_manifest(manifest));
  return {std::move(ref), std::move(manifest), std::move(layout), std::move(items)};
}

ItemSet kept_items(const Layout& layout, const StepRecord& record) {
  std::vector<bool> kept_files(layout.files().size(), true);
  for (const FileRange& range : record.dropped_files) {
    if (std::uint64_t{range.first} + range.count > kept_files.size()) {
      fail(ErrorClass::malformed, "the chain drops a file that step {} does not have",
           number_of(record.step));
    }
    std::fill_n(kept_files.begin() + range.first, range.count, false);
  }
  ItemSet kept;
  for (const Item& item : layout.items()) kept.push_back(kept_files[item.file]);
  return kept;
}

std::optional<std::size_t> first_wrong_item(const StepContents& contents, const ItemSet& items,
                                            std::span<const ItemDigest> found, Verification verification) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    const ItemDigest& expected = contents.items[i];
    const bool right =
        verification == Verification::digest ? found[i] == expected : found[i].checksum == expected.checksum;
    if (items[i] && !right) return i;
  }
  return std::nullopt;
}

}  // namespace pulsepack
