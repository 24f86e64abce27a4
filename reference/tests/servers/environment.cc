#include "servers/environment.h"

#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "store/settings.h"
#include "store/url.h"

namespace pulsepack::test {
namespace {

void set_variable(const std::string& name, const std::optional<std::string>& value) {
  if (value) {
    ::setenv(name.c_str(), value->c_str(), 1);
  } else {
    ::unsetenv(name.c_str());
  }
}

void replace_user_settings() {
  std::vector<std::string> names = {"PULSEPACK_TOKEN", "PULSEPACK_TOKEN_HOSTS", "CURL_CA_BUNDLE",
                                    "SSL_CERT_FILE"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    if (name.starts_with("AWS_") || name.starts_with("GOOGLE_") || name.starts_with("GCE_") ||
        lower_case(name).ends_with("_proxy"))
      names.push_back(name);
  }
  for (const std::string& name : names) set_variable(name, std::nullopt);
  // Some servers take keys only in a form of their own.
  for (const std::string prefix : {"AWS", "GS"}) {
    set_variable(prefix + "_ACCESS_KEY_ID",
                 first_set({environment("PULSEPACK_TEST_ACCESS_KEY"), kAccessKey}));
    set_variable(prefix + "_SECRET_ACCESS_KEY",
                 first_set({environment("PULSEPACK_TEST_SECRET_KEY"), kSecretKey}));
  }
  set_variable("AWS_EC2_METADATA_DISABLED", "true");
  set_variable("NO_GCE_CHECK", "true");
  set_variable("CLOUDSDK_CONFIG", "/dev/null");
  set_variable("BOTO_CONFIG", "/dev/null");
  set_variable("AWS_CONFIG_FILE", "/dev/null");
  set_variable("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
}

}  // namespace

void isolate_environment() {
  static std::once_flag once;
  std::call_once(once, replace_user_settings);
}

ScopedVariable::ScopedVariable(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)) {
  isolate_environment();
  if (const char* current = std::getenv(name_.c_str())) previous_ = current;
  set_variable(name_, value);
}

ScopedVariable::~ScopedVariable() { set_variable(name_, previous_); }

}  // namespace pulsepack::test
