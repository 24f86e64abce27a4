// The INI dialect of the AWS configuration and credentials files.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace pulsepack {

// Names are in lower case. A setting indented under `s3 =` is named "s3.NAME".
using IniSection = std::map<std::string, std::string>;
// Runs of spaces in a section's name count as one, and quotes as nothing.
using IniFile = std::map<std::string, IniSection>;

// An absent file is empty. Errors give a line's number but never its text, which may be a secret.
IniFile read_ini_file(const std::filesystem::path& path);

}  // namespace pulsepack
