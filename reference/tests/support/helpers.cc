#include "support/helpers.h"

#include <fstream>
#include <random>

#include "pulsepack/advice.h"

namespace pulsepack::test {

TempDir::TempDir(const fs::path& parent) {
  std::string pattern = parent / "pulsepack-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail_io("create", pattern);
  path_ = pattern;
}

TempDir::~TempDir() { discard(path_); }

Bytes random_bytes(std::size_t size, std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  Bytes bytes(divide_up(size, 8) * 8);
  for (std::size_t i = 0; i < bytes.size(); i += 8) store_le(&bytes[i], generator());
  bytes.resize(size);
  return bytes;
}

void write_bytes(const fs::path& path, ByteView bytes) { write_text(path, text_of(bytes)); }

void write_text(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  std::ofstream stream(path, std::ios::binary);
  if (!(stream << text << std::flush)) fail_io("write", path);
}

Tree read_tree(const fs::path& root) {
  Tree tree;
  for (auto entry = fs::recursive_directory_iterator(root); entry != fs::end(entry); ++entry) {
    const std::string path = entry->path().lexically_relative(root);
    if (path == ".pulsepack") {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory()) {
      tree[path] = read_file(entry->path(), kGiB);
    } else if (fs::is_empty(entry->path())) {
      tree[path + "/"] = {};
    }
  }
  return tree;
}

void write_tree(const fs::path& root, const Tree& tree) {
  fs::create_directories(root);
  for (const auto& [path, bytes] : tree) {
    if (path.ends_with('/')) {
      fs::create_directories(root / path);
    } else {
      write_bytes(root / path, bytes);
    }
  }
}

std::string with_advice(std::string text, const Hints& hints) {
  for (const Hint& hint : hints)
    text += " [" + std::string(name_of(hint.advice)) + (hint.subject.empty() ? "" : " ") + hint.subject + "]";
  return text;
}

testing::AssertionResult throws(ErrorClass expected, std::string_view text,
                                const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string said = with_advice(error.what(), error.hints());
    if (error.error_class() == expected && said.find(text) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "threw " << name_of(error.error_class()) << ": " << said;
  }
  return testing::AssertionFailure() << "threw nothing";
}

}  // namespace pulsepack::test
