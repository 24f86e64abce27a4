// Models on the Hugging Face hub, and in its cache on this machine.
#pragma once

#include "pulsepack/store.h"
#include "store/hub_names.h"

namespace pulsepack {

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
