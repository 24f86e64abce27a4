// Keeping the user's cloud and proxy settings out of tests.
#pragma once

#include <optional>
#include <string>

namespace pulsepack::test {

// The keys that the fakes accept. tools/with-servers gives MinIO the same.
inline constexpr const char* kAccessKey = "testkey";
inline constexpr const char* kSecretKey = "testsecret123";

// Replaces those settings with the test keys, once. The servers of this folder call it.
void isolate_environment();

// Sets a variable, or unsets it, until the end of the scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::optional<std::string>& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  std::string name_;
  std::optional<std::string> previous_;
};

}  // namespace pulsepack::test
