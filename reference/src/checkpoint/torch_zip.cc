// torch.save writes a zip archive whose tensors are entries without compression. A .distcp file of DCP is
// many such archives, end to end.
#include <minizip/unzip.h>

#include <exception>
#include <memory>

#include "checkpoint/containers.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kEndRecordSize = 22;
constexpr std::uint64_t kLocatorSize = 20;
constexpr std::uint64_t kEndRecord64Size = 56;

// Where the archive that ends at `end` begins. The zip library needs that to be told, because an archive's
// offsets count from its own start.
std::optional<std::uint64_t> start_of_archive(const ContainerFile& file, std::uint64_t end) {
  std::array<std::uint8_t, kLocatorSize + kEndRecordSize> tail{};
  if (end < tail.size() + kEndRecord64Size) return std::nullopt;
  file.read(end - tail.size(), tail);
  const auto field = [&]<typename T>(T, std::size_t at) {
    return ByteReader(ByteView(tail).subspan(at)).take_le<T>();
  };
  if (!text_of(tail).substr(kLocatorSize).starts_with("PK\5\6")) return std::nullopt;
  const bool is_zip64 = text_of(tail).starts_with("PK\6\7");
  const std::uint64_t records = end - (is_zip64 ? tail.size() + kEndRecord64Size : kEndRecordSize);
  const std::uint64_t before = is_zip64 ? field(std::uint64_t{}, 8)
                                        : std::uint64_t{field(std::uint32_t{}, kLocatorSize + 12)} +
                                              field(std::uint32_t{}, kLocatorSize + 16);
  return before <= records ? std::optional(records - before) : std::nullopt;
}

// One archive of the file, as the stream that the zip library reads.
struct ArchiveStream {
  const ContainerFile& file;
  std::uint64_t start;
  std::uint64_t size;
  std::uint64_t position = 0;
  std::exception_ptr failure;  // no exception may pass through the library
  // The library reads headers a byte at a time.
  ReadWindow window{file, start + size, 4 * kKiB};

  static ArchiveStream& of(void* stream) { return *static_cast<ArchiveStream*>(stream); }

  uLong read(void* out, uLong wanted) noexcept {
    const std::uint64_t count = std::min<std::uint64_t>(wanted, size - position);
    try {
      std::ranges::copy(window.at(start + position, count), static_cast<std::uint8_t*>(out));
    } catch (...) {
      failure = std::current_exception();
      return 0;
    }
    position += count;
    return count;
  }

  long seek(std::uint64_t offset, int origin) {
    if (origin != ZLIB_FILEFUNC_SEEK_SET) offset += origin == ZLIB_FILEFUNC_SEEK_CUR ? position : size;
    if (offset > size) return -1;
    position = offset;
    return 0;
  }

  unzFile open() {
    zlib_filefunc64_def functions{
        .zopen64_file = [](void* self, const void*, int) { return self; },
        .zread_file = [](void*, void* self, void* out, uLong wanted) { return of(self).read(out, wanted); },
        .ztell64_file = [](void*, void* self) -> ZPOS64_T { return of(self).position; },
        .zseek64_file = [](void*, void* self, ZPOS64_T offset,
                           int origin) { return of(self).seek(offset, origin); },
        .zclose_file = [](void*, void*) { return 0; },
        .zerror_file = [](void*, void*) { return 1; },
        .opaque = this};
    return unzOpen2_64("", &functions);
  }
};

// False unless it is an archive of torch.save.
bool add_entries(ArchiveStream& stream, std::vector<Segment>& segments, std::uint64_t& entry_count) {
  const std::unique_ptr<void, int (*)(unzFile)> zip(stream.open(), unzClose);
  if (!zip) return false;
  bool has_pickle = false;
  int status = unzGoToFirstFile(zip.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(zip.get())) {
    unz_file_info64 info{};
    std::array<char, 1024> name{};
    if (++entry_count > kMostContainerEntries ||
        unzGetCurrentFileInfo64(zip.get(), &info, name.data(), name.size() - 1, nullptr, 0, nullptr, 0) !=
            UNZ_OK) {
      return false;
    }
    has_pickle = has_pickle || std::string_view(name.data()).ends_with("/data.pkl");
    if (info.compression_method != 0) continue;
    if (unzOpenCurrentFile2(zip.get(), nullptr, nullptr, /*raw=*/1) != UNZ_OK) return false;
    segments.push_back({stream.start + unzGetCurrentFileZStreamPos64(zip.get()), info.compressed_size});
    unzCloseCurrentFile(zip.get());
  }
  return has_pickle && status == UNZ_END_OF_LIST_OF_FILE;
}

}  // namespace

std::vector<Segment> torch_zip_entries(const ContainerFile& file) {
  std::vector<Segment> segments;
  std::uint64_t entry_count = 0;
  for (std::uint64_t end = file.size; end != 0;) {
    const std::optional<std::uint64_t> start = start_of_archive(file, end);
    if (!start) return {};
    ArchiveStream stream{file, *start, end - *start};
    const bool parses = add_entries(stream, segments, entry_count);
    if (stream.failure) std::rethrow_exception(stream.failure);
    if (!parses) return {};
    end = *start;
  }
  return segments;
}

}  // namespace pulsepack
