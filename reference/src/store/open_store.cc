#include "base/fail.h"
#include "base/text.h"
#include "pulsepack/store.h"
#include "store/directory_store.h"
#include "store/url.h"

namespace pulsepack {
namespace {

std::string path_in_file_url(const Url& url) {
  std::string path = percent_decode(url.path);
  const bool is_local = url.userinfo.empty() && (url.authority.empty() || url.authority == "localhost");
  if (!is_local || path.empty() || !url.query.empty() || path.find('\0') != std::string::npos) {
    fail(ErrorClass::usage, "{} is not a local file URL: write file:///absolute/path, or just the path",
         quote(url.public_text()));
  }
  return path;
}

}  // namespace

std::shared_ptr<Store> open_store(const std::string& location, const NetworkOptions& /*network*/,
                                  const Runtime& runtime) {
  if (location.empty() || location.find('\0') != std::string::npos) {
    fail(ErrorClass::usage, "the store's location is empty or holds a NUL: give a directory or a URL");
  }
  const std::optional<Url> url = Url::parse(location);
  if (!url) return open_directory_store(location, runtime);
  if (url->scheme == "file") return open_directory_store(path_in_file_url(*url), runtime);
  fail(ErrorClass::usage, "a store cannot be reached by {}: give a directory", quote(url->scheme + "://"));
}

}  // namespace pulsepack
