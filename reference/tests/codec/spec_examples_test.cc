#include <fstream>

#include "codec_helpers.h"

namespace pulsepack::test {
namespace {

TEST(SpecExamples, EachPayloadOnThePageGivesItsResult) {
  std::map<std::string, BlockEncoding> unseen{{"dense", BlockEncoding::dense},
                                              {"dense_xor", BlockEncoding::dense_xor},
                                              {"overwrite", BlockEncoding::overwrite},
                                              {"residual", BlockEncoding::residual}};
  constexpr std::size_t kValueColumn = 10;
  std::ifstream page(BLOCKS_SPEC);
  for (std::string line; std::getline(page, line);) {
    if (line != "```text") continue;
    std::map<std::string, std::string> fields;
    while (std::getline(page, line) && line != "```") {
      fields[line.substr(0, line.find(' '))] = line.substr(kValueColumn);
    }
    const std::string name = fields.at("encoding");
    const Bytes result = from_hex(fields.at("result"));
    const Bytes base = needs_base(unseen.at(name)) ? from_hex(fields.at("base")) : Bytes(result.size());
    EXPECT_EQ(decoded(unseen.at(name), from_hex(fields.at("payload")), base), result) << name;
    unseen.erase(name);
  }
  EXPECT_TRUE(unseen.empty());
}

}  // namespace
}  // namespace pulsepack::test
