// A regular expression that matches in linear time, whoever wrote it and whatever the name.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace re2 {
class RE2;
}

namespace pulsepack {

// RE2's syntax, over bytes, since a file's name need not be UTF-8.
class Pattern {
 public:
  // Throws `usage` with the reason alone.
  explicit Pattern(const std::string& text);

  bool has_group() const;
  bool is_in(std::string_view text) const;
  // The first group of the first match.
  std::optional<std::string> group_in(std::string_view text) const;
  // `text` without any match.
  std::string removed_from(std::string text) const;

 private:
  std::shared_ptr<const re2::RE2> regex_;
};

}  // namespace pulsepack
