// torch.save before PyTorch 1.6: five pickles, and then each storage as a count of 8 bytes and its elements.
#include <deque>
#include <map>

#include "checkpoint/cut_files.h"
#include "checkpoint/pickle_scan.h"

namespace pulsepack {
namespace {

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

}  // namespace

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

}  // namespace pulsepack
