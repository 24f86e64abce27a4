#include "store/bucket_address.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/text.h"
#include "store/aws_profile.h"
#include "store/settings.h"

namespace pulsepack {
namespace {

using BucketOptions = std::map<std::string, std::string>;

BucketOptions options_in(const Url& location) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"endpoint", "region", "profile", "addressing", "anonymous", "sse",
                                       "sse_kms_key_id", "storage_class", "requester_pays"});
  BucketOptions options;
  for (const auto& [name, value] : parse_query(location.query)) {
    if (std::ranges::find(kNames, name) == kNames.end()) {
      fail(ErrorClass::usage, "a bucket URL takes only the options {}", fmt::join(kNames, ", "));
    }
    // An unset shell variable must not silently select the provider's default.
    if (value.empty() || !options.emplace(name, value).second) {
      fail(ErrorClass::usage, "the option {} of the bucket URL needs exactly one value", name);
    }
  }
  return options;
}

// As the providers' own tools do, this takes the prefix as written, without percent-decoding.
std::string prefix_in(const Url& location) {
  std::string path = location.path;
  while (path.ends_with('/')) path.pop_back();
  path += '/';
  for (const std::string_view part : {"//", "/./", "/../"}) {
    if (path.find(part) != std::string::npos) {
      fail(ErrorClass::usage, "the prefix in {} holds {}, which servers treat in different ways",
           quote(location.public_text()), quote(part));
    }
  }
  return path.substr(1);
}

// A dot would take the host out of Amazon's wildcard certificate.
bool fits_in_host(const std::string& bucket) { return is_word(bucket, "-") && bucket == lower_case(bucket); }

bool switch_in(BucketOptions& options, const std::string& name) {
  const std::string value = first_set({options[name], "false"});
  if (value != "true" && value != "false") fail(ErrorClass::usage, "{} must be true or false", name);
  return value == "true";
}

}  // namespace

bool is_valid_region(std::string_view region) { return region.size() <= 63 && is_word(region, "-_"); }

BucketAddress BucketAddress::resolve(const Url& location) {
  // Not quoted: it may be a secret key.
  if (!location.userinfo.empty() || !is_word(location.authority, "-._") ||
      location.authority.front() == '.') {
    fail(ErrorClass::usage,
         "write a bucket URL as {}://BUCKET/PREFIX; credentials go in the environment or a profile, and a "
         "host "
         "in ?endpoint=",
         location.scheme);
  }
  BucketOptions options = options_in(location);
  BucketAddress address{.provider = location.scheme == "gs" ? Provider::gcs : Provider::s3,
                        .bucket = location.authority,
                        .prefix = prefix_in(location),
                        .profile = options["profile"]};
  std::string endpoint = options["endpoint"];
  std::string addressing = options["addressing"];
  if (address.provider == Provider::s3) {
    const AwsProfile profile = AwsProfile::load(address.profile);
    // A profile in the URL selects a provider, so its settings override the environment, which may be for
    // another.
    const auto chosen = [&](const std::string& setting) {
      return address.profile.empty() ? "" : profile[setting];
    };
    endpoint =
        first_set({endpoint, chosen("s3.endpoint_url"), chosen("endpoint_url"), profile.endpoint_for("s3")});
    address.region = first_set({options["region"], chosen("region"), environment("AWS_REGION"),
                                environment("AWS_DEFAULT_REGION"), profile["region"], "us-east-1"});
    address.ca_bundle =
        expand_home(first_set({chosen("ca_bundle"), environment("AWS_CA_BUNDLE"), profile["ca_bundle"]}));
    addressing = first_set({addressing, profile["s3.addressing_style"]});
  } else {
    address.region = first_set({options["region"], "auto"});
  }
  if (!endpoint.empty()) address.endpoint = parse_endpoint(endpoint);
  if (!is_valid_region(address.region))
    fail(ErrorClass::usage, "{} is not a region's name", quote(address.region));

  if (addressing.empty() || addressing == "auto") {
    address.bucket_in_host =
        address.provider == Provider::s3 && !address.endpoint && fits_in_host(address.bucket);
  } else if (addressing == "virtual" || addressing == "path") {
    address.bucket_in_host = addressing == "virtual";
  } else {
    fail(ErrorClass::usage, "the addressing style must be auto, virtual or path, not {}", quote(addressing));
  }
  address.anonymous = switch_in(options, "anonymous");
  if (switch_in(options, "requester_pays")) {
    if (address.provider != Provider::s3) fail(ErrorClass::usage, "requester_pays is for s3:// alone");
    address.request_headers["x-amz-request-payer"] = "requester";
  }
  address.write_settings = write_settings_in(options, address.provider);
  // Refuses a bad value now, before any work is done.
  write_headers_for(address.write_settings, address.provider);
  return address;
}

std::string BucketAddress::location() const {
  std::string text = fmt::format("{}://{}/{}", provider == Provider::gcs ? "gs" : "s3", bucket, prefix);
  text.pop_back();
  return escape(text) + (endpoint ? "?endpoint=" + endpoint->public_text() : "");
}

Url BucketAddress::url_of(const std::string& key, const std::string& bucket_region) const {
  Url url = endpoint.value_or(provider == Provider::gcs
                                  ? Url{.scheme = "https", .authority = "storage.googleapis.com"}
                                  : aws_endpoint("s3", bucket_region));
  if (bucket_in_host) {
    url.authority = bucket + "." + url.authority;
  } else {
    url.path += "/" + bucket;
  }
  if (!key.empty()) url.path += "/" + percent_encode(prefix + key, "/");
  if (url.path.empty()) url.path = "/";
  return url;
}

}  // namespace pulsepack
