#include "format/layout_pages.h"

#include <iterator>

#include "format/flat.h"
#include "format/limits.h"
#include "manifest_generated.h"

namespace pulsepack {
namespace {

// Cuts `entries` into pages of about 2 MiB, going by an upper bound on the size of each.
template <typename Entry, typename Size, typename Write>
std::vector<Bytes> paginate(std::span<const Entry> entries, ObjectKind kind, const Size& size_of,
                            const Write& write) {
  std::vector<Bytes> pages;
  while (!entries.empty()) {
    std::size_t count = 0;
    for (std::uint64_t size = 0; count < entries.size() && size < 2 * kMiB; ++count)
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
  return fb::CreateFile(builder, builder.CreateString(file.path), static_cast<fb::FileKind>(file.kind),
                        file.own_size);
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

}  // namespace

std::vector<Bytes> encode_file_pages(std::span<const FileEntry> files) {
  return paginate(
      files, ObjectKind::file_page, [](const FileEntry& file) { return 64 + file.path.size(); },
      [](FlatBuilder& builder, auto page) {
        return fb::CreateFilePage(builder, write_tables(builder, page, write_file));
      });
}

std::vector<Bytes> encode_tensor_pages(std::span<const TensorEntry> tensors) {
  return paginate(
      tensors, ObjectKind::tensor_page,
      [](const TensorEntry& tensor) {
        return 96 + tensor.name.size() + tensor.dtype.size() + 8 * tensor.shape.size();
      },
      [](FlatBuilder& builder, auto page) {
        return fb::CreateTensorPage(builder, write_tables(builder, page, write_tensor));
      });
}

std::vector<Bytes> encode_digest_pages(std::span<const ItemDigest> items) {
  return paginate(
      items, ObjectKind::digest_page, [](const ItemDigest&) { return sizeof(ItemDigest); },
      [](FlatBuilder& builder, auto page) {
        return fb::CreateDigestPage(builder, write_structs<fb::ItemDigest>(builder, page));
      });
}

void decode_page(ByteView object, std::vector<FileEntry>& files) {
  FlatReader reader(body_of(object, ObjectKind::file_page));
  const auto read = [&](const fb::File& file) {
    return FileEntry{reader.text(file.path(), "path"), to_file_kind(file.kind()), file.own_size()};
  };
  extend(files, reader.tables(reader.root<fb::FilePage>().files(), read), limits::kFiles);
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
