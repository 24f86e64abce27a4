// The fuzzer is built without the network's back ends, so that no input can make it contact a host.
#include "base/fail.h"
#include "store/hub.h"

namespace pulsepack {

std::shared_ptr<Store> open_store(const std::string& /*location*/, const NetworkOptions& /*network*/,
                                  const Runtime& /*runtime*/) {
  fail(ErrorClass::missing, "the fuzzer has no other store");
}

std::shared_ptr<Store> open_hub_commit(const std::string& /*repository*/, const std::string& /*commit*/,
                                       const NetworkOptions& /*network*/, const Runtime& /*runtime*/) {
  fail(ErrorClass::missing, "the fuzzer has no hub");
}

fs::path hub_cache_folder(const std::string& /*repository*/, const std::string& /*commit*/) {
  return "/dev/null";
}

}  // namespace pulsepack
