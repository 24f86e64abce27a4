#include "checkpoint/safetensors.h"

#include <random>

#include "format/limits.h"
#include "support/helpers.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {
namespace {

using namespace std::string_literals;

std::vector<TensorEntry> parse_json(std::string_view json, std::uint64_t data_size) {
  const Bytes header = raw_safetensors(json);
  return parse_safetensors_header(header, header.size() + data_size);
}

std::string entry_json(std::string_view name, std::string_view dtype, std::string_view shape,
                       std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape,
                     offsets);
}

std::string lone_entry(std::string_view dtype, std::string_view shape, std::string_view offsets) {
  return "{" + entry_json("w", dtype, shape, offsets) + "}";
}

const std::string kEntry = entry_json("w", "F32", "1", "0,4");

TEST(SafetensorsHeader, AcceptsEverySpellingOfOneTensor) {
  const std::vector<TensorEntry> expected = {{"w", "F32", {1}, 0, 0, 4}};
  for (const std::string& json : {
           "{" + kEntry + "}",
           " \n{" + kEntry + "} \t\r\n",
           "{" + kEntry + "}\0\0 \0"s,
           "\xEF\xBB\xBF{" + kEntry + "}",
           R"({"__metadata__":null,)" + kEntry + "}",
           R"({"__metadata__":{},)" + kEntry + "}",
           "{" + kEntry + R"(,"__metadata__":{"a":"1","a":"2","dtype":"x"}})",
           "{" + entry_json("w", "U8", "9", "0,9") + "," + kEntry + "}",
           R"({"w":["F32",[1],[0,4]]})"s,
           R"({"\u0077":{"x":{"shape":[-1.5,{}]},"data_offsets":[0,4],"shape":[1],"y":null,"dtype":"F32"}})"s,
       }) {
    EXPECT_EQ(parse_json(json, 4), expected) << json;
  }
}

TEST(SafetensorsHeader, AcceptsOddShapesNamesAndDtypes) {
  EXPECT_TRUE(parse_json("{}", 0).empty());
  EXPECT_TRUE(parse_json(lone_entry("I64", "", "0,8"), 8).at(0).shape.empty());
  EXPECT_EQ(parse_json(lone_entry("F32", "0,18446744073709551615", "0,0"), 0).at(0).shape[1], UINT64_MAX);
  EXPECT_EQ(parse_json(lone_entry("F4", "2,3", "0,3"), 3).at(0).size, 3);
  EXPECT_EQ(parse_json(lone_entry("F3_FUTURE", "100", "0,5"), 5).at(0).dtype, "F3_FUTURE");
  const auto tensors = parse_json("{" + kEntry + "," + entry_json("", "U8", "0", "0,0") + "," +
                                      entry_json(R"(../a\u0000)", "U8", "0", "0,0") + "}",
                                  4);
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(tensors[0].name, "");
  EXPECT_EQ(tensors[1].name, "../a\0"s);
}

TEST(SafetensorsHeader, RefusesEachFaultByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "header is empty"},
      {"    ", "JSON is invalid"},
      {"{" + kEntry, "JSON is invalid"},
      {"{" + kEntry + "}x", "JSON is invalid"},
      {"{" + kEntry + "}\0x"s, "NUL byte"},
      {"{" + entry_json(R"(\ud800)", "F32", "1", "0,4") + "}", "JSON is invalid"},
      {"{" + entry_json("\xff", "F32", "1", "0,4") + "}", "JSON is invalid"},
      {"[]", "not a JSON object"},
      {"{}", "4 bytes follow its last tensor"},
      {R"({"w":3})", "'w' is not a JSON object"},
      {R"({"__metadata__":{"step":1}})", "'step' is not a string"},
      {R"({"__metadata__":[]})", "__metadata__ is not"},
      {R"({"__metadata__":null,"__metadata__":{}})", "twice"},
      {R"({"w":{"dtype":"F32","dtype":"F32"}})", "'w' has its dtype twice"},
      {R"({"w":{"dtype":"F32","data_offsets":[0,4]}})", "'w' has no shape"},
      {R"({"w":{"dtype":["F32"]}})", "'w' has the wrong type"},
      {R"({"w":["F32",[1],[0,4],0]})", "more than three fields"},
      {lone_entry("", "1", "0,4"), "'w' needs a name and a dtype"},
      {lone_entry("F32", "1.0", "0,4"), "whole number in its shape"},
      {lone_entry("F32", "-1", "0,4"), "whole number in its shape"},
      {lone_entry("F32", "[1]", "0,4"), "whole number in its shape"},
      {lone_entry("F32", "1", "0,18446744073709551616"), "whole number in its data_offsets"},
      {lone_entry("F32", "1", "0,4,4"), "exactly two"},
      {lone_entry("F32", "1", "4,0"), "'w' has reversed"},
      {lone_entry("F32", "1000,1000", "0,4"), "'w' does not fit its 4 bytes"},
      {lone_entry("U8", "4611686018427387905,4", "0,4"), "'w' does not fit"},
      {lone_entry("F4", "7", "0,4"), "'w' does not fit"},
      {lone_entry("U8", "3", "1,4"), "'w' follows a hole"},
      {lone_entry("U8", "5", "0,18446744073709551615"), "cut short: tensor 'w'"},
      {"{" + kEntry + "," + entry_json("x", "F32", "1", "0,4") + "}", "'x' overlaps"},
      {"{" + kEntry + "," + entry_json("x", "U8", "0", "2,2") + "}", "'x' overlaps"},
  };
  for (const auto& refused : cases) {
    EXPECT_ERROR(bad_checkpoint, refused.second, parse_json(refused.first, 4)) << refused.first;
  }
}

TEST(SafetensorsHeader, JudgesTheLengthFromEightBytes) {
  Bytes start;
  append_le(start, limits::kSafetensorsHeaderSize);
  EXPECT_EQ(safetensors_header_size(start, kGiB), limits::kSafetensorsHeaderSize + 8);
  EXPECT_ERROR(bad_checkpoint, "cut short", safetensors_header_size(start, 1000));
  EXPECT_ERROR(bad_checkpoint, "cut short", parse_safetensors_header(start, kGiB));
  store_le(start.data(), limits::kSafetensorsHeaderSize + 1);
  EXPECT_ERROR(limit, "100000000", safetensors_header_size(start, kGiB));
  EXPECT_ERROR(bad_checkpoint, "cut short", safetensors_header_size(Bytes(7), 7));
  EXPECT_ERROR(bad_checkpoint, "Git LFS", safetensors_header_size(bytes_of("version https"), 130));
}

TEST(SafetensorsHeader, RefusesWhatIsPastTheLimits) {
  std::string ones = "1";
  for (std::uint64_t i = 1; i < limits::kDimensions; ++i) ones += ",1";
  EXPECT_EQ(parse_json(lone_entry("F32", ones, "0,4"), 4).at(0).shape.size(), limits::kDimensions);
  EXPECT_ERROR(limit, "in its shape", parse_json(lone_entry("F32", ones + ",1", "0,4"), 4));
  EXPECT_ERROR(limit, "dtype", parse_json(lone_entry(std::string(33, 'F'), "1", "0,4"), 4));
  EXPECT_ERROR(limit, "name",
               parse_json("{" + entry_json(std::string(1025, 'n'), "F32", "1", "0,4") + "}", 4));
  EXPECT_ERROR(limit, "levels deep", parse_json(R"({"w":{"x":)" + std::string(100000, '['), 4));
  EXPECT_ERROR(limit, "line breaks", parse_json("{" + std::string(100000, '\n') + "x", 4));
}

TEST(SafetensorsHeader, DamagedHeadersAreRefusedOrValid) {
  const Bytes intact =
      safetensors_file({{"a", "U8", {3}, Bytes(3)}, {"b", "F32", {2, 1}, Bytes(8)}}, R"({"k":"v"})");
  constexpr std::string_view kAlphabet = "{}[]\",:0189 -.\\";
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    Bytes file = intact;
    for (int i = 0; i <= round % 3; ++i)
      file[random() % file.size()] = kAlphabet[random() % kAlphabet.size()];
    std::vector<TensorEntry> tensors;
    try {
      tensors = parse_safetensors_header(file, file.size());
    } catch (const Error& error) {
      ASSERT_EQ(error.error_class(), ErrorClass::bad_checkpoint) << error.what();
      continue;
    }
    const FileEntry entry{"f", FileKind::safetensors, safetensors_header_size(file, file.size())};
    ASSERT_EQ(Layout::from_unsorted({entry}, tensors).file_size(0), file.size());
  }
}

TEST(SafetensorsHeader, IsWrittenInOneForm) {
  std::vector<TensorEntry> tensors = {
      {"a\"\n", "U8", {3}, 0, 0, 3}, {"l.2", "F32", {}, 0, 0, 4}, {"l.10", "I32", {2, 1}, 0, 0, 8}};
  place_tensors(tensors);
  const Bytes header = safetensors_header(tensors, {{"format", "pt"}});
  EXPECT_EQ(header.size() % 8, 0);
  EXPECT_THAT(
      std::string(text_of(header).substr(8)),
      testing::StartsWith(R"({"__metadata__":{"format":"pt"},)" + entry_json("l.10", "I32", "2,1", "0,8") +
                          "," + entry_json("l.2", "F32", "", "8,12")));
  EXPECT_EQ(parse_safetensors_header(header, header.size() + 15), tensors);
  EXPECT_ERROR(usage, "reserves", safetensors_header(std::vector<TensorEntry>{{"__metadata__", "U8"}}));
  EXPECT_ERROR(usage, "UTF-8", safetensors_header(std::vector<TensorEntry>{{"\xff", "U8"}}));
}

TEST(SafetensorsHeader, HoldsHalfAMillionTensors) {
  std::vector<TensorEntry> tensors;
  for (std::uint64_t i = 0; i < 500'000; ++i)
    tensors.push_back({std::to_string(i), "BF16", {2}, 0, 4 * i, 4});
  const Bytes header = safetensors_header(tensors);
  EXPECT_TRUE(parse_safetensors_header(header, header.size() + 4 * tensors.size()) == tensors);
}

}  // namespace
}  // namespace pulsepack::test
