// How the Hugging Face hub names its models, and lists their files.
#pragma once

#include "base/file.h"
#include "pulsepack/options.h"

namespace pulsepack {

// The parts of hf://OWNER/NAME[@REVISION][/FOLDER].
struct HubName {
  std::string repository;
  std::string revision;  // "main" if none is given
  std::string folder;    // empty, or ends in a slash

  // Empty if the text has another scheme. Throws `usage` if the rest is no such name.
  static std::optional<HubName> parse(const std::string& text);
};

struct HubFile {
  std::string path;
  std::uint64_t size = 0;
  std::optional<Digest> sha256;  // the hub tells it for large files
};

// Reads all of the file. False too if the hub tells no hash.
bool is_copy_of(const HubFile& listed, const File& file, const Runtime& runtime);

// The API's answers about a revision and about a folder. Empty if the hub would not have given that answer.
std::optional<std::string> parse_hub_commit(ByteView answer);
std::optional<std::vector<HubFile>> parse_hub_files(ByteView answer);
// The query of the next page in a Link header, or nothing.
std::string next_page_query(const std::string& links);

}  // namespace pulsepack
