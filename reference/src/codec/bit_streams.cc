#include "codec/bit_streams.h"

#include "codec/varint.h"

namespace pulsepack {
namespace {

void check_stream_end(ByteView stream, std::uint64_t used_bits, std::string_view name) {
  if (stream.size() > divide_up(used_bits, 8)) {
    fail(ErrorClass::malformed, "the {} stream has trailing bytes", name);
  }
  if (used_bits % 8 != 0 && stream.back() >> (used_bits % 8) != 0) {
    fail(ErrorClass::malformed, "the {} stream has padding bits that are not zero", name);
  }
}

}  // namespace

void BitWriter::grow() { words_.resize(2 * words_.size() + 64); }

void BitWriter::clear() {
  size_ = 0;
  if (!words_.empty()) words_.front() = 0;
}

void StreamWriter::put_relative(unsigned value, unsigned previous, unsigned order) {
  put_exp_golomb(value > previous ? 2 * (value - previous) - 1 : 2 * (previous - value), order);
}

void StreamWriter::finish(Bytes& to) {
  append_varint(to, unary_.bytes().size());
  append(to, unary_.bytes());
  append(to, fixed_.bytes());
  unary_.clear();
  fixed_.clear();
}

StreamReader::StreamReader(ByteView bytes) {
  ByteReader reader(bytes);
  unary_ = reader.take(take_varint(reader));
  fixed_ = reader.rest();
}

std::uint64_t StreamReader::take_relative(unsigned previous, unsigned order) {
  const std::uint64_t code = take_exp_golomb(order);
  return code % 2 == 1 ? previous + code / 2 + 1 : previous - code / 2;
}

void StreamReader::finish() const {
  check_stream_end(unary_, unary_at_, "unary");
  check_stream_end(fixed_, fixed_at_, "fixed");
}

std::uint64_t StreamReader::last_word(ByteView rest) {
  std::uint64_t word = 0;
  for (std::size_t i = 0; i < rest.size(); ++i) word |= std::uint64_t{rest[i]} << (8 * i);
  return word;
}

}  // namespace pulsepack
