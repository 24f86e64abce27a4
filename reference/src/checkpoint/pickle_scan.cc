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
      case 0x8c:  // SHORT_BINUNICODE
      case 'U':   // SHORT_BINSTRING
        return give(text(reader_.number(1)));
      case 'X':  // BINUNICODE
      case 'T':  // BINSTRING
        return give(text(reader_.number(4)));
      case 0x8d:  // BINUNICODE8
        return give(text(reader_.number(8)));
      case 'K':  // BININT1
        return give(reader_.number(1));
      case 'M':  // BININT2
        return give(reader_.number(2));
      case 'J':  // BININT
        return give(signed_number(4));
      case 0x8a:  // LONG1
        return give(signed_number(reader_.number(1)));
      case 'c':  // GLOBAL
        return give(global());
      case 'h':  // BINGET
        return give(recall(reader_.number(1)));
      case 'j':  // LONG_BINGET
        return give(recall(reader_.number(4)));
      case 'q':  // BINPUT
        return remember(reader_.number(1));
      case 'r':  // LONG_BINPUT
        return remember(reader_.number(4));
      case 0x94:  // MEMOIZE
        return remember(memoized_++);
      case 0x95:  // FRAME
        reader_.skip(8);
        return true;
      case 'C':  // SHORT_BINBYTES
        return pass_over(reader_.number(1));
      case 'B':   // BINBYTES
      case 0x8b:  // LONG4
        return pass_over(reader_.number(4));
      case 0x8e:  // BINBYTES8
      case 0x96:  // BYTEARRAY8
        return pass_over(reader_.number(8));
      case 'G':  // BINFLOAT
        return pass_over(8);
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

  // GLOBAL has two lines, the module and the name. They are joined with a dot.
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
