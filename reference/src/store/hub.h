// Models on the Hugging Face hub, and in its cache on this machine.
#pragma once

#include "base/file.h"
#include "pulsepack/store.h"

namespace pulsepack {

// The parts of hf://OWNER/NAME[@REVISION][/FOLDER].
struct HubName {
  std::string repository;
  std::string revision;  // empty if none is given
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

struct HubListing {
  std::string commit;
  std::vector<HubFile> files;  // those directly in the folder
};

HubListing list_hub_folder(const HubName& name, const NetworkOptions& network, const Runtime& runtime);

// The files of one commit, with their paths as keys. Only get_range() and size_of() work.
std::shared_ptr<Store> open_hub_commit(const std::string& repository, const std::string& commit,
                                       const NetworkOptions& network, const Runtime& runtime);

// Where the hub's own clients keep the files of a commit. Nothing vouches for their bytes.
std::filesystem::path hub_cache_folder(const std::string& repository, const std::string& commit);

}  // namespace pulsepack
