// Shorthand for the tests of stores.
#pragma once

#include "servers/fault_server.h"
#include "support/helpers.h"

namespace pulsepack::test {

using State = VersionedObject::State;

inline Bytes read_range(Store& store, const std::string& key, ByteRange range) {
  Bytes bytes;
  store.get_range(key, range, [&](ByteView piece) { append(bytes, piece); });
  return bytes;
}

inline VersionedObject fetch(Store& store, const std::string& key,
                             const std::optional<ObjectVersion>& known = {}) {
  return store.get(key, kGiB, known);
}

inline std::string text_in(Store& store, const std::string& key) {
  return std::string(text_of(fetch(store, key).bytes));
}

inline std::vector<std::string> keys_in(Store& store, const std::string& prefix = "") {
  std::vector<std::string> keys;
  store.list(prefix, [&](const ListedObject& object) { keys.push_back(object.key); });
  std::ranges::sort(keys);
  return keys;
}

inline Bytes slice(const Bytes& bytes, ByteRange range) {
  const ByteView view = ByteView(bytes).subspan(range.offset, range.size);
  return {view.begin(), view.end()};
}

inline Error error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("no error was thrown");
}

inline void always_reply(FaultServer& server, const Reply& reply) {
  server.intercept([reply](const Request& /*request*/) { return reply; });
}

}  // namespace pulsepack::test
