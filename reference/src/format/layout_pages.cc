#include "format/layout_pages.h"

#include <bit>
#include <iterator>

#include "format/flat.h"
#include "format/limits.h"
#include "manifest_generated.h"

namespace pulsepack {
namespace {

// Cuts `entries` into pages of about 2 MiB, going by an upper bound on the size of each.
template <typename Entry, typename Size, typename Write>
std::vector<Bytes> paginate(std::span<const Entry> entries, ObjectKind kind, std::size_t most_entries,
                            const Size& size_of, const Write& write) {
  std::vector<Bytes> pages;
  while (!entries.empty()) {
    std::size_t count = 0;
    for (std::uint64_t size = 0; count < std::min(entries.size(), most_entries) && size < 2 * kMiB; ++count)
      size += size_of(entries[count]);
    FlatBuilder builder;
    pages.push_back(finish_flat(object_header(kind), builder, write(builder, entries.first(count))));
    entries = entries.subspan(count);
  }
  return pages;
}

template <typename Entry>
void extend(std::vector<Entry>& all, std::vector<Entry> page, std::uint64_t most) {
  if (page.empty()) fail(ErrorClass::malformed, "a page is empty");
  if (all.size() + page.size() > most) fail(ErrorClass::limit, "the pages hold more than {} entries", most);
  all.insert(all.end(), std::make_move_iterator(page.begin()), std::make_move_iterator(page.end()));
}

FlatOffset<fb::File> write_file(FlatBuilder& builder, const FileEntry& file) {
  const auto path = builder.CreateString(file.path);
  const auto kind = static_cast<fb::FileKind>(file.kind);
  if (file.segments.empty()) return fb::CreateFile(builder, path, kind, file.own_size);
  return fb::CreateFile(builder, path, kind, file.own_size,
                        write_structs<fb::Segment>(builder, file.segments), FlatHash(file.plain_hash).get());
}

FlatOffset<fb::Tensor> write_tensor(FlatBuilder& builder, const TensorEntry& tensor) {
  const auto name = builder.CreateString(tensor.name);
  const auto dtype = builder.CreateSharedString(tensor.dtype);
  const auto shape = builder.CreateVector(tensor.shape);
  return fb::CreateTensor(builder, name, dtype, shape, tensor.file, tensor.offset, tensor.size);
}

FileKind to_file_kind(fb::FileKind kind) {
  if (kind == fb::FileKind::Invalid) fail(ErrorClass::malformed, "a file has no kind");
  if (kind > fb::FileKind::MAX) {
    fail(ErrorClass::unsupported, "file kind {} is unknown; upgrade pulsepack", static_cast<int>(kind));
  }
  return static_cast<FileKind>(kind);
}

void decode_files(ByteView object, std::vector<FileEntry>& files, bool has_segments, bool has_plain_hashes) {
  FlatReader reader(body_of(object, ObjectKind::file_page));
  const auto read = [&](const fb::File& file) {
    FileEntry entry{reader.text(file.path(), "path"), to_file_kind(file.kind()), file.own_size()};
    if (has_segments) entry.segments = reader.values<Segment>(file.segments());
    if (has_plain_hashes && !entry.segments.empty())
      entry.plain_hash = FlatReader::digest(file.plain_hash(), "plain_hash");
    return entry;
  };
  const auto& page = reader.root<fb::FilePage>(features::of_layout(has_segments));
  extend(files, reader.tables(page.files(), read), limits::kFiles);
}

}  // namespace

std::vector<Bytes> encode_file_pages(std::span<const FileEntry> files) {
  return paginate(
      files, ObjectKind::file_page, SIZE_MAX,
      [](const FileEntry& file) { return 64 + file.path.size() + sizeof(Segment) * file.segments.size(); },
      [](FlatBuilder& builder, auto page) {
        return fb::CreateFilePage(builder, write_tables(builder, page, write_file));
      });
}

std::vector<Bytes> encode_tensor_pages(std::span<const TensorEntry> tensors) {
  return paginate(
      tensors, ObjectKind::tensor_page, SIZE_MAX,
      [](const TensorEntry& tensor) {
        return 96 + tensor.name.size() + tensor.dtype.size() + 8 * tensor.shape.size();
      },
      [](FlatBuilder& builder, auto page) {
        return fb::CreateTensorPage(builder, write_tables(builder, page, write_tensor));
      });
}

std::size_t digests_in_a_page(std::size_t items) {
  constexpr std::size_t kMostInOnlyPage = 2048;
  constexpr std::size_t kFewestInPage = 512;
  constexpr std::size_t kMostPages = 64;
  if (items <= kMostInOnlyPage) return kMostInOnlyPage;
  // A power of two, so that a few more items do not move every cut.
  return std::min(std::max(kFewestInPage, std::bit_ceil(divide_up(items, kMostPages))), kMostDigestsInPage);
}

std::vector<Bytes> encode_digest_pages(std::span<const ItemDigest> items, std::size_t page_entries) {
  return paginate(
      items, ObjectKind::digest_page, page_entries, [](const ItemDigest&) { return sizeof(ItemDigest); },
      [](FlatBuilder& builder, auto page) {
        return fb::CreateDigestPage(builder, write_structs<fb::ItemDigest>(builder, page));
      });
}

void decode_page(ByteView object, std::vector<FileEntry>& files, bool has_segments) {
  decode_files(object, files, has_segments, true);
}

void decode_delta_page(ByteView object, std::vector<FileEntry>& files, bool has_segments) {
  decode_files(object, files, has_segments, false);
}

void decode_page(ByteView object, std::vector<TensorEntry>& tensors) {
  FlatReader reader(body_of(object, ObjectKind::tensor_page));
  const auto read = [&](const fb::Tensor& tensor) {
    return TensorEntry{reader.text(tensor.name(), "name"),
                       reader.text(tensor.dtype(), "dtype"),
                       reader.values<std::uint64_t>(tensor.shape()),
                       tensor.file(),
                       tensor.offset(),
                       tensor.size()};
  };
  extend(tensors, reader.tables(reader.root<fb::TensorPage>().tensors(), read), limits::kTensors);
}

void decode_page(ByteView object, std::vector<ItemDigest>& items) {
  FlatReader reader(body_of(object, ObjectKind::digest_page));
  extend(items, reader.values<ItemDigest>(reader.root<fb::DigestPage>().items()),
         limits::kFiles + limits::kTensors);
}

}  // namespace pulsepack
