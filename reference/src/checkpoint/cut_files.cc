#include "checkpoint/cut_files.h"

#include <cctype>
#include <charconv>
#include <deque>
#include <map>

#include "base/fail.h"
#include "checkpoint/file_names.h"
#include "checkpoint/pickle_scan.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kLargestNpyHeader = 64 * kKiB;
constexpr std::size_t kTarBlock = 512;

// The text between `before` and the next `end`. Empty if there is none.
std::string_view text_after(std::string_view text, std::string_view before, char end) {
  const std::size_t start = text.find(before);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + before.size());
  return text.substr(0, text.find(end));
}

// The header is like {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
Cut npy_cut(const ContainerFile& file) {
  FieldReader reader(file, kLargestNpyHeader);
  reader.skip(6);
  const std::uint64_t version = reader.number(2);
  reader.require(version >= 1 && version <= 3);
  const std::string_view header = text_of(reader.take(reader.number(version == 1 ? 2 : 4)));
  if (reader.ran_out()) return "it ends inside its NumPy header";
  // The header does not give the size of records and Python objects.
  const std::string_view type = text_after(header, "'descr': '", '\'');
  if (type.size() < 3 || type[1] == 'O') return std::nullopt;
  std::uint64_t size = 0;
  std::from_chars(type.data() + 2, type.data() + type.size(), size);
  if (type[1] == 'U') size = capped_product(size, 4);
  const std::string_view shape = text_after(header, "'shape': (", ')');
  for (std::size_t at = 0; (at = shape.find_first_of("0123456789", at)) != std::string_view::npos;) {
    std::uint64_t extent = 0;
    at = std::from_chars(shape.data() + at, shape.data() + shape.size(), extent).ptr - shape.data();
    size = capped_product(size, extent);
  }
  return cut_before(file.size, capped_sum(reader.position(), size), "its NumPy header");
}

// The superblock has flags that are set while a writer has the file open, and the address of the file's end.
Cut hdf5_cut(const ContainerFile& file) {
  FieldReader reader(file, kKiB);
  reader.skip(8);
  const std::uint64_t version = reader.number(1);
  reader.require(version <= 3);
  const bool is_early = version <= 1;
  reader.skip(is_early ? 4 : 0);
  const std::uint64_t address_size = reader.number(1);
  reader.require(address_size >= 2 && address_size <= 8);
  reader.skip(is_early ? 6 : 1);
  const std::uint64_t flags = reader.number(is_early ? 4 : 1);
  reader.skip((version == 1 ? 4 : 0) + 2 * address_size);
  const std::uint64_t end = reader.number(address_size);
  if (reader.ran_out()) return "it ends inside its HDF5 superblock";
  if (!reader.is_valid()) return std::nullopt;
  // Early releases of HDF5 left other bits set in closed files.
  if (flags == 1 || (version == 3 && flags != 0)) return "its HDF5 superblock says that it was never closed";
  return cut_before(file.size, end, "its HDF5 superblock");
}

Cut tar_cut(const ContainerFile& file) {
  std::array<std::uint8_t, kTarBlock> last{};
  file.read(file.size - last.size(), last);
  if (file.size % kTarBlock == 0 && last == decltype(last){}) return std::nullopt;
  return "it is a tar archive without the zeros that end one";
}

// joblib puts raw arrays between the opcodes, so only the end can be checked.
Cut pickle_cut(const ContainerFile& file) {
  std::array<std::uint8_t, 1> last{};
  file.read(file.size - 1, last);
  return last[0] == '.' ? std::nullopt : Cut("it is a pickle without its last opcode");
}

// From protocol 4 on, a pickle starts with a FRAME opcode, which identifies it. An older one needs its name.
bool is_pickle(std::string_view start, std::string_view path) {
  const bool is_named = path.ends_with(".pkl") || path.ends_with(".pickle") || path.ends_with(".pdparams");
  if (start.size() < 2 || start[0] != '\x80' || start[1] < 2 || start[1] > 5) return false;
  // Before PyTorch 1.6, torch.save put raw storages after its pickles.
  if (start.find("\x6c\xfc\x9c\x46") != std::string_view::npos) return false;
  return is_named ||
         (start.size() > 11 && start[2] == '\x95' && start.substr(8, 3) == std::string_view("\0\0\0", 3));
}

// Any other storage has elements of at least one byte.
std::uint64_t storage_element_size(std::string_view type) {
  constexpr std::pair<std::string_view, unsigned> kSizes[] = {
      {".HalfStorage", 2},   {".BFloat16Storage", 2},     {".ShortStorage", 2},
      {".FloatStorage", 4},  {".IntStorage", 4},          {".LongStorage", 8},
      {".DoubleStorage", 8}, {".ComplexFloatStorage", 8}, {".ComplexDoubleStorage", 16}};
  for (const auto& [name, size] : kSizes) {
    if (type.ends_with(name)) return size;
  }
  return 1;
}

// torch.save before PyTorch 1.6: five pickles, and then each storage as a count of 8 bytes and its elements.
Cut legacy_torch_cut(const ContainerFile& file) {
  constexpr int kPickles = 5;
  FieldReader reader(file, kLargestPickle);
  std::map<std::string, std::uint64_t> sizes;
  // A tensor names its storage as ("storage", type, key, device, count).
  std::deque<std::string> texts;
  const auto note = [&](const PickleValue& value) {
    if (const auto* text = std::get_if<std::string>(&value)) {
      if (texts.size() == 4) texts.pop_front();
      texts.push_back(*text);
      return;
    }
    const auto* count = std::get_if<std::uint64_t>(&value);
    if (count != nullptr && texts.size() == 4 && texts[0] == "storage" && texts[1].ends_with("Storage"))
      sizes[texts[2]] = capped_product(*count, storage_element_size(texts[1]));
    reader.require(sizes.size() <= kMostContainerEntries);
    texts.clear();
  };
  for (int i = 0; i < kPickles; ++i) scan_pickle(reader, note);
  if (reader.ran_out()) return "it ends inside a pickle of torch.save";
  if (!reader.is_valid()) return std::nullopt;
  std::uint64_t needed = reader.position();
  for (const auto& [key, size] : sizes) needed = capped_sum(needed + 8, size);
  return cut_before(file.size, needed, "its pickle");
}

std::uint64_t big_endian(FieldReader& reader, std::size_t size) {
  std::uint64_t value = 0;
  for (const std::uint8_t byte : reader.take(size)) value = value << 8 | byte;
  return value;
}

// Steps over one value's own bytes, and returns the number of values inside it.
std::uint64_t skip_msgpack_value(FieldReader& reader) {
  const std::uint64_t type = reader.number(1);
  const auto skip_sized = [&](std::uint64_t first_type, std::uint64_t extra) {
    reader.skip(big_endian(reader, std::size_t{1} << (type - first_type)) + extra);
  };
  if (type >= 0x80 && type <= 0x9f) return (type & 0xf) * (type <= 0x8f ? 2 : 1);
  if (type >= 0xdc && type <= 0xdf) return big_endian(reader, type % 2 == 0 ? 2 : 4) * (type >= 0xde ? 2 : 1);
  reader.require(type != 0xc1);
  if (type >= 0xa0 && type <= 0xbf) reader.skip(type & 0x1f);
  if (type >= 0xc4 && type <= 0xc6) skip_sized(0xc4, 0);
  if (type >= 0xc7 && type <= 0xc9) skip_sized(0xc7, 1);
  if (type >= 0xca && type <= 0xd3) reader.skip(std::uint64_t{1} << (type % 4));
  if (type >= 0xd4 && type <= 0xd8) reader.skip(1 + (std::uint64_t{1} << (type - 0xd4)));
  if (type >= 0xd9 && type <= 0xdb) skip_sized(0xd9, 0);
  return 0;
}

// MessagePack has no magic number, so this looks for a map whose first key is a word.
bool starts_like_msgpack_tree(std::string_view start) {
  constexpr std::size_t kShortestKey = 4;
  const std::size_t header = start.starts_with('\xde') ? 3 : 1;
  if (start.size() <= header || (header == 1 && (start[0] & 0xf0) != 0x80) || (start[header] & 0xe0) != 0xa0)
    return false;
  const std::string_view key = start.substr(header + 1, start[header] & 0x1f);
  return key.size() >= kShortestKey &&
         std::ranges::all_of(key, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

// Flax saves a tree of arrays as one MessagePack map, in a file that may have no extension.
Cut msgpack_cut(const ContainerFile& file) {
  FieldReader reader(file, kSizeCap);
  std::uint64_t left = 1;
  for (std::uint64_t seen = 0; left != 0 && reader.is_valid() && seen < kMostContainerEntries; ++seen)
    left += skip_msgpack_value(reader) - 1;
  return reader.ran_out() ? Cut("it ends inside a MessagePack value") : std::nullopt;
}

struct MagicFormat {
  std::string_view magic;
  Cut (*find_cut)(const ContainerFile&);
};

constexpr MagicFormat kMagicFormats[] = {
    {"PK\3\4", zip_cut},
    {"GGUF", gguf_cut},
    {"\x93NUMPY", npy_cut},
    {"\x89HDF\r\n\x1a\n", hdf5_cut},
    {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", legacy_torch_cut}};

}  // namespace

Cut cut_before(std::uint64_t size, std::uint64_t needed, std::string_view source) {
  if (size >= needed) return std::nullopt;
  return fmt::format("it has {} bytes, and {} calls for {}", size, source, needed);
}

Cut find_cut(const ContainerFile& file, std::string_view path) {
  const bool is_weights = has_tensor_format(path);
  // DCP leaves the file of a rank empty if that has nothing to save.
  if (file.size == 0) return is_weights && !path.ends_with(".distcp") ? Cut("it is empty") : std::nullopt;
  Bytes bytes(std::min<std::uint64_t>(file.size, kTarBlock));
  file.read(0, bytes);
  const std::string_view start = text_of(bytes);
  for (const MagicFormat& format : kMagicFormats) {
    if (start.starts_with(format.magic)) return format.find_cut(file);
    if (is_weights && format.magic.starts_with(start)) return "it ends inside its magic number";
  }
  if (is_pickle(start, path)) return pickle_cut(file);
  if (starts_like_msgpack_tree(start)) return msgpack_cut(file);
  if (is_weights && start.size() == kTarBlock && start.substr(257).starts_with("ustar")) return tar_cut(file);
  return std::nullopt;
}

}  // namespace pulsepack
