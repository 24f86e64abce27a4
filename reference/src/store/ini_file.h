// The INI dialect of the AWS configuration and credentials files, which is that of Python's configparser.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace pulsepack {

// Names are in lower case. A setting indented under `s3 =` is named "s3.NAME".
using IniSection = std::map<std::string, std::string>;

struct IniFile {
  std::vector<std::pair<std::string, IniSection>> sections;  // under their names as written
  IniSection defaults;                                       // the section [DEFAULT]

  // The last section whose name passes, with the defaults that it lacks.
  std::optional<IniSection> find(const std::function<bool(const std::string&)>& has_name) const;
};

// An absent file is empty. Errors give a line's number but never its text, which may be a secret.
IniFile read_ini_file(const std::filesystem::path& path);

}  // namespace pulsepack
