// torch.save writes a zip archive whose tensors are entries without compression. A .distcp file of DCP is
// many such archives, end to end.
#include <zip.h>

#include <exception>
#include <memory>

#include "base/bytes.h"
#include "checkpoint/cut_files.h"

namespace pulsepack {
namespace {

constexpr std::string_view kEndRecordMagic = "PK\5\6";
constexpr std::uint64_t kEndRecordSize = 22;
constexpr std::uint64_t kLongestZipComment = 0xffff;
constexpr std::uint64_t kLocatorSize = 20;
constexpr std::uint64_t kEndRecord64Size = 56;

// The offset of the end record that finishes at `end`, counting a comment of up to `longest_comment` bytes.
std::optional<std::uint64_t> find_end_record(const ContainerFile& file, std::uint64_t end,
                                             std::uint64_t longest_comment) {
  Bytes tail(std::min(end, kEndRecordSize + longest_comment));
  file.read(end - tail.size(), tail);
  for (std::size_t size = kEndRecordSize; size <= tail.size(); ++size) {
    const ByteView record = ByteView(tail).last(size);
    if (text_of(record).starts_with(kEndRecordMagic) &&
        load_le<std::uint16_t>(&record[20]) == size - kEndRecordSize)
      return end - size;
  }
  return std::nullopt;
}

struct ArchivePlace {
  std::uint64_t start = 0;
  std::uint64_t entries = 0;
};

// The archive that ends at `end`. The zip library needs to be told where that begins, because an archive's
// offsets count from its own start.
std::optional<ArchivePlace> find_archive(const ContainerFile& file, std::uint64_t end) {
  std::optional<std::uint64_t> record = find_end_record(file, end, 0);
  if (!record) record = find_end_record(file, end, kLongestZipComment);
  constexpr std::uint64_t kZip64Size = kEndRecord64Size + kLocatorSize;
  if (!record || *record < kZip64Size) return std::nullopt;
  std::array<std::uint8_t, kZip64Size + kEndRecordSize> tail{};
  file.read(*record - kZip64Size, tail);
  const bool is_zip64 = text_of(tail).substr(kEndRecord64Size).starts_with("PK\6\7");
  const std::uint8_t* plain = &tail[kZip64Size];
  const std::uint64_t records = is_zip64 ? *record - kZip64Size : *record;
  const std::uint64_t before =
      is_zip64 ? load_le<std::uint64_t>(&tail[kEndRecord64Size + 8])
               : std::uint64_t{load_le<std::uint32_t>(plain + 12)} + load_le<std::uint32_t>(plain + 16);
  if (before > records) return std::nullopt;
  return ArchivePlace{records - before,
                      is_zip64 ? load_le<std::uint64_t>(&tail[32]) : load_le<std::uint16_t>(plain + 10)};
}

// One archive of the file, as the source that the zip library reads.
struct ArchiveSource {
  const ContainerFile& file;
  std::uint64_t start;
  std::uint64_t size;
  std::uint64_t position = 0;
  std::exception_ptr failure;  // no exception may pass through the library
  // The library reads headers a few bytes at a time.
  ReadWindow window{file, start + size, 4 * kKiB};

  zip_int64_t read(void* out, std::uint64_t wanted) noexcept {
    const std::uint64_t count = std::min(wanted, size - position);
    try {
      std::ranges::copy(window.at(start + position, count), static_cast<std::uint8_t*>(out));
    } catch (...) {
      failure = std::current_exception();
      return -1;
    }
    position += count;
    return static_cast<zip_int64_t>(count);
  }

  zip_int64_t serve(void* data, zip_uint64_t length, zip_source_cmd_t command) noexcept {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_READ:
        return read(data, length);
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(position);
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t target = zip_source_seek_compute_offset(position, size, data, length, nullptr);
        if (target < 0) return -1;
        position = static_cast<std::uint64_t>(target);
        return 0;
      }
      case ZIP_SOURCE_STAT: {
        auto* status = static_cast<zip_stat_t*>(data);
        status->size = size;
        status->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      }
      case ZIP_SOURCE_ERROR: {
        const std::array<int, 2> codes{ZIP_ER_READ, 0};
        std::ranges::copy(codes, static_cast<int*>(data));
        return sizeof(codes);
      }
      default:
        return 0;
    }
  }

  zip_t* open() {
    zip_source_t* source = zip_source_function_create(
        [](void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
          return static_cast<ArchiveSource*>(self)->serve(data, length, command);
        },
        this, nullptr);
    if (source == nullptr) throw std::bad_alloc();
    zip_t* zip = zip_open_from_source(source, ZIP_RDONLY, nullptr);
    if (zip == nullptr) zip_source_free(source);
    return zip;
  }
};

struct ZipContents {
  Cut cut;
  bool is_torch = true;         // each archive is one of torch.save, and all were read
  std::vector<Segment> stored;  // the entries without compression
};

Cut add_entries(ArchiveSource& source, ZipContents& contents) {
  const std::unique_ptr<zip_t, void (*)(zip_t*)> zip(source.open(), zip_discard);
  if (!zip) return "the directory of its zip archive is damaged";
  bool has_pickle = false;
  zip_stat_t entry;
  for (zip_uint64_t i = 0; zip_stat_index(zip.get(), i, ZIP_FL_ENC_RAW, &entry) == 0; ++i) {
    has_pickle = has_pickle || std::string_view(entry.name).ends_with("/data.pkl");
    if (entry.comp_size == 0) continue;
    // The library has no call for an entry's offset, so see where it reads the first raw byte.
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> raw(
        zip_fopen_index(zip.get(), i, ZIP_FL_COMPRESSED | ZIP_FL_ENCRYPTED), zip_fclose);
    std::uint8_t first = 0;
    if (!raw || zip_fread(raw.get(), &first, 1) != 1 || entry.comp_size - 1 > source.size - source.position)
      return "an entry of its zip archive reaches past the end";
    if (entry.comp_method == ZIP_CM_STORE)
      contents.stored.push_back({source.start + source.position - 1, entry.comp_size});
  }
  contents.is_torch = contents.is_torch && has_pickle;
  return std::nullopt;
}

ZipContents read_archives(const ContainerFile& file) {
  ZipContents contents;
  std::uint64_t entries = 0;
  for (std::uint64_t end = file.size; end != 0 && !contents.cut;) {
    const std::optional<ArchivePlace> place = find_archive(file, end);
    if (!place) return {"it is a zip archive, as torch.save writes, without a valid end record", false};
    entries = capped_sum(entries + 1, place->entries);
    if (entries > kMostContainerEntries) return {std::nullopt, false};
    ArchiveSource source{file, place->start, end - place->start};
    contents.cut = add_entries(source, contents);
    if (source.failure) std::rethrow_exception(source.failure);
    end = place->start;
  }
  return contents;
}

}  // namespace

Cut zip_cut(const ContainerFile& file) {
  ZipContents contents = read_archives(file);
  if (contents.cut || !contents.is_torch) contents.stored.clear();
  file.zip_entries = std::move(contents.stored);
  return contents.cut;
}

std::vector<Segment> torch_zip_entries(const ContainerFile& file) {
  if (!file.zip_entries) zip_cut(file);
  return *file.zip_entries;
}

}  // namespace pulsepack
