#include "base/fail.h"
#include "base/text.h"
#include "store/back_ends.h"
#include "store/settings.h"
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

// Path libraries turn "s3://bucket" into "s3:/bucket", which must not become a local directory.
void refuse_damaged_url(const std::string& location) {
  const std::string start = lower_case(trimmed(location));
  for (const std::string_view scheme : {"s3:/", "gs:/", "hf:/", "http:/", "https:/", "file:/"}) {
    if (start.starts_with(scheme)) {
      fail(ErrorClass::usage, "the store's location looks like a damaged URL: it must start with {}/",
           scheme);
    }
  }
}

}  // namespace

std::shared_ptr<Store> open_store(const std::string& location, const NetworkOptions& network,
                                  const Runtime& runtime) {
  if (location.empty() || location.find('\0') != std::string::npos) {
    fail(ErrorClass::usage, "the store's location is empty or holds a NUL: give a directory or a URL");
  }
  const std::optional<Url> url = Url::parse(location);
  if (!url) {
    refuse_damaged_url(location);
    return open_directory_store(location, runtime, network);
  }
  if (location.find('#') != std::string::npos) {
    fail(ErrorClass::usage, "a store's URL cannot hold a '#'; in a password or a file's path, write %23");
  }
  if (url->scheme == "file") return open_directory_store(path_in_file_url(*url), runtime, network);
  if (network.connections == 0 || network.stall_timeout.count() <= 0) {
    fail(ErrorClass::usage, "the number of connections and the stall time-out must be above zero");
  }
  if (url->scheme == "http" || url->scheme == "https") return open_http_store(*url, network, runtime);
  if (url->scheme == "s3" || url->scheme == "gs") return open_bucket_store(*url, network, runtime);
  if (url->scheme == "hf")
    fail(ErrorClass::usage, "a model on the hub is no store, but it can be a store's origin");
  fail(ErrorClass::usage,
       "a store cannot be reached by {}: give a directory, or an s3://, gs:// or http(s):// URL",
       quote(url->scheme + "://"));
}

}  // namespace pulsepack
