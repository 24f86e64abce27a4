// Small tools that most tests need.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <map>

#include "base/bytes.h"
#include "base/file.h"
#include "pulsepack/notice.h"

namespace pulsepack::test {

class TempDir {
 public:
  explicit TempDir(const fs::path& parent = fs::temp_directory_path());
  TempDir(const TempDir&) = delete;
  ~TempDir();

  const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

Bytes random_bytes(std::size_t size, std::uint64_t seed);

// Creates the parent directories too.
void write_bytes(const fs::path& path, ByteView bytes);
void write_text(const fs::path& path, std::string_view text);

// Relative path to contents. An empty directory has a path that ends in a slash.
using Tree = std::map<std::string, Bytes>;
// Leaves out the state folder of `pull`.
Tree read_tree(const fs::path& root);
void write_tree(const fs::path& root, const Tree& tree);

// The text, with " [ADVICE]" or " [ADVICE SUBJECT]" for each hint.
std::string with_advice(std::string text, const Hints& hints);
inline std::string with_advice(const Notice& notice) { return with_advice(notice.text, notice.hints); }

// Succeeds if `action` throws an Error of this class whose message, with its advice, holds `text`.
testing::AssertionResult throws(ErrorClass expected, std::string_view text,
                                const std::function<void()>& action);

}  // namespace pulsepack::test

#define EXPECT_ERROR(error_class, text, ...) \
  EXPECT_TRUE(                               \
      ::pulsepack::test::throws(::pulsepack::ErrorClass::error_class, text, [&] { (void)(__VA_ARGS__); }))
