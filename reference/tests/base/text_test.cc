#include "base/text.h"

#include "support/helpers.h"

namespace pulsepack::test {
namespace {

TEST(Text, EscapesWhatWouldSteerATerminal) {
  EXPECT_EQ(escape("a\x1b[2J\n\\"), "a\\x1b[2J\\x0a\\\\");
  EXPECT_EQ(escape("gewicht-ü-重"), "gewicht-ü-重");
  EXPECT_EQ(escape("\xc2\x9b\xff"), "\\xc2\\x9b\\xff");
}

TEST(Text, RefusesOverlongAndSurrogateUtf8) {
  EXPECT_TRUE(is_utf8("\xf4\x8f\xbf\xbf"));
  for (const char* bad :
       {"\xc0\xaf", "\xe0\x80\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82", "\x80"}) {
    EXPECT_FALSE(is_utf8(bad)) << escape(bad);
  }
}

TEST(Text, PathGlobsMatchNamesAndFolders) {
  const auto matches = [](const std::string& glob, const std::string& path) {
    return path_matches({&glob, 1}, path);
  };
  EXPECT_TRUE(matches("optimizer.pt", "rank0/optimizer.pt"));
  EXPECT_TRUE(matches("global_step*/", "global_step5/a/b.pt"));
  EXPECT_TRUE(matches("./a/*.pt", "a/b.pt"));
  EXPECT_FALSE(matches("./b.pt", "a/b.pt"));
  EXPECT_FALSE(matches("*.pt", "a.pth"));
}

TEST(Text, SizesRollOverToTheNextUnit) {
  EXPECT_EQ(format_size(999), "999 B");
  EXPECT_EQ(format_size(999'999), "1.0 MB");
  EXPECT_EQ(format_size(UINT64_MAX), "18.4 EB");
}

}  // namespace
}  // namespace pulsepack::test
