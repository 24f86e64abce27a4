#include "checkpoint/pickle_scan.h"

#include <unordered_map>

namespace pulsepack {
namespace {

constexpr std::uint64_t kLongestPickleText = kKiB;

// The opcodes have the names that Python's pickletools gives them.
class PickleScan {
 public:
  PickleScan(FieldReader& reader, const std::function<void(const PickleValue&)>& visit)
      : reader_(reader), visit_(visit) {}

  // False at STOP.
  bool step() {
    const std::uint64_t opcode = reader_.number(1);
    switch (opcode) {
      case '.':
        return false;
      case 0x8c:
        return give(text(reader_.number(1)));  // SHORT_BINUNICODE
      case 'U':
        return give(text(reader_.number(1)));  // SHORT_BINSTRING
      case 'X':                                // BINUNICODE
      case 'T':
        return give(text(reader_.number(4)));  // BINSTRING
      case 0x8d:
        return give(text(reader_.number(8)));  // BINUNICODE8
      case 'K':
        return give(reader_.number(1));  // BININT1
      case 'M':
        return give(reader_.number(2));  // BININT2
      case 'J':
        return give(signed_number(4));  // BININT
      case 0x8a:
        return give(signed_number(reader_.number(1)));  // LONG1
      case 'c':
        return give(global());  // GLOBAL
      case 'h':
        return give(recall(reader_.number(1)));  // BINGET
      case 'j':
        return give(recall(reader_.number(4)));  // LONG_BINGET
      case 'q':
        return remember(reader_.number(1));  // BINPUT
      case 'r':
        return remember(reader_.number(4));  // LONG_BINPUT
      case 0x94:
        return remember(memoized_++);  // MEMOIZE
      case 0x95:
        reader_.skip(8);
        return true;  // FRAME
      case 'C':
        return pass_over(reader_.number(1));  // SHORT_BINBYTES
      case 'B':                               // BINBYTES
      case 0x8b:
        return pass_over(reader_.number(4));  // LONG4
      case 0x8e:                              // BINBYTES8
      case 0x96:
        return pass_over(reader_.number(8));  // BYTEARRAY8
      case 'G':
        return pass_over(8);  // BINFLOAT
      default:
        constexpr std::string_view kWithoutArgument =
            "()012NQR]abdelstu}\x81\x85\x86\x87\x88\x89\x8f\x90\x91\x92\x93";
        reader_.require(kWithoutArgument.find(static_cast<char>(opcode)) != std::string_view::npos);
        return pass_over(0);
    }
  }

 private:
  bool give(PickleValue value) {
    last_ = std::move(value);
    if (reader_.is_valid()) visit_(last_);
    return true;
  }

  bool pass_over(std::uint64_t size) {
    reader_.skip(size);
    return give({});
  }

  PickleValue text(std::uint64_t size) {
    if (size <= kLongestPickleText) return std::string(text_of(reader_.take(size)));
    reader_.skip(size);
    return {};
  }

  PickleValue signed_number(std::uint64_t size) {
    if (size > 8) {
      reader_.skip(size);
      return {};
    }
    const std::uint64_t value = reader_.number(size);
    if (size != 0 && value >> (8 * size - 1) != 0) return {};
    return value;
  }

  // Two lines.
  PickleValue global() {
    std::string name;
    for (int lines = 0; lines < 2 && reader_.is_valid();) {
      const auto letter = static_cast<char>(reader_.number(1));
      if (letter != '\n' || ++lines == 1) name += letter == '\n' ? '.' : letter;
      reader_.require(name.size() <= kLongestPickleText);
    }
    return name;
  }

  bool remember(std::uint64_t index) {
    if (auto* found = std::get_if<std::string>(&last_)) texts_[index] = std::move(*found);
    last_ = {};
    reader_.require(texts_.size() <= kMostPickleTexts);
    return true;
  }

  PickleValue recall(std::uint64_t index) const {
    const auto found = texts_.find(index);
    if (found == texts_.end()) return {};
    return found->second;
  }

  FieldReader& reader_;
  const std::function<void(const PickleValue&)>& visit_;
  PickleValue last_;
  std::unordered_map<std::uint64_t, std::string> texts_;
  std::uint64_t memoized_ = 0;
};

}  // namespace

void scan_pickle(FieldReader& reader, const std::function<void(const PickleValue&)>& visit) {
  reader.require(reader.number(1) == 0x80);
  const std::uint64_t protocol = reader.number(1);
  reader.require(protocol >= 2 && protocol <= 5);
  PickleScan scan(reader, visit);
  while (reader.is_valid() && scan.step()) {
  }
}

}  // namespace pulsepack
