#include "store/ini_file.h"

#include <iconv.h>

#include <set>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "store/settings.h"
#include "store/url.h"

namespace pulsepack {
namespace {

constexpr std::uint64_t kMaxIniSize = 4 * kMiB;

// PowerShell's redirection writes UTF-16.
std::string read_as_utf8(const fs::path& path) {
  std::string text(text_of(read_file(path, kMaxIniSize)));
  if (!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF")) {
    return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
  }
  std::string converted(2 * text.size(), '\0');
  char* in = text.data();
  char* out = converted.data();
  std::size_t in_left = text.size();
  std::size_t out_left = converted.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  if (in_left != 0)
    fail(ErrorClass::usage, "cannot read {} as UTF-16; save it as UTF-8", quote(path.string()));
  converted.resize(converted.size() - out_left);
  return converted;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

// Without a comment after it, or quotes around it.
std::string_view plain_value(std::string_view text) {
  for (const std::string_view mark : {" #", "\t#", " ;", "\t;"}) text = text.substr(0, text.find(mark));
  text = trimmed(text);
  const bool quoted = text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

std::optional<IniSection> IniFile::find(const std::function<bool(const std::string&)>& has_name) const {
  for (auto section = sections.rbegin(); section != sections.rend(); ++section) {
    if (!has_name(section->first)) continue;
    IniSection settings = section->second;
    settings.insert(defaults.begin(), defaults.end());
    return settings;
  }
  return std::nullopt;
}

IniFile read_ini_file(const fs::path& path) {
  // In a container, HOME often names a directory that the user may not enter.
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return {};
  const std::string text = read_as_utf8(path);
  IniFile file;
  std::set<std::string> section_names;
  IniSection* section = nullptr;
  std::string last;  // the setting that a line with a deeper indent belongs to
  std::size_t last_indent = 0;
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const auto refuse = [&](std::string_view fault) {
      fail(ErrorClass::usage, "line {} of {} {}", number, quote(path.string()), fault);
    };
    const std::string_view raw = take_line(rest);
    const std::string_view line = trimmed(raw);
    if (line.empty() || line.front() == '#' || line.front() == ';') continue;
    const std::size_t indent = raw.find_first_not_of(" \t");
    const bool is_nested = !last.empty() && indent > last_indent;
    if (is_nested && !section->at(last).empty()) {
      section->at(last) += fmt::format(" {}", line);
      continue;
    }
    if (const std::size_t close = line.rfind(']');
        !is_nested && line.front() == '[' && close != std::string_view::npos) {
      const std::string name(line.substr(1, close - 1));
      if (name != "DEFAULT" && !section_names.insert(name).second)
        refuse("repeats a section; keep one of them");
      section = name == "DEFAULT" ? &file.defaults : &file.sections.emplace_back(name, IniSection{}).second;
      last.clear();
      continue;
    }
    const std::size_t separator = line.find_first_of("=:");
    const std::string name = lower_case(trimmed(line.substr(0, separator)));
    if (section == nullptr || separator == std::string_view::npos || !is_word(name, "_-."))
      refuse("is neither a [section] nor a NAME = VALUE inside one");
    // A command's quotes and comments are for the shell.
    const std::string_view written = line.substr(separator + 1);
    const std::string_view value = name == "credential_process" ? trimmed(written) : plain_value(written);
    if (is_nested) {
      (*section)[fmt::format("{}.{}", last, name)] = value;
      continue;
    }
    if (!section->emplace(name, value).second) refuse("repeats a setting; keep one of them");
    last = name;
    last_indent = indent;
  }
  return file;
}

}  // namespace pulsepack
