#include "delta_io.h"

#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/file.h"
#include "base/runtime.h"
#include "base/text.h"

namespace pulsepack::cli {

ByteSource open_stream(const std::string& path, const Runtime& runtime) {
  if (path != "-" && !status_of(path)) fail(ErrorClass::not_found, "there is no file {}", quote(path));
  std::FILE* opened = path == "-" ? stdin : std::fopen(path.c_str(), "rbe");
  if (opened == nullptr) fail_io("open", path);
  const std::shared_ptr<std::FILE> stream(opened, std::fclose);
  return [stream, path, &runtime](MutableByteView buffer) {
    pollfd waiting{.fd = ::fileno(stream.get()), .events = POLLIN};
    while (true) {
      throw_if_cancelled(runtime);
      if (::poll(&waiting, 1, 200) <= 0) continue;
      const ssize_t count = ::read(waiting.fd, buffer.data(), buffer.size());
      if (count >= 0) return static_cast<std::size_t>(count);
      if (errno != EINTR && errno != EAGAIN) fail_io("read", path);
    }
  };
}

Json delta_summary_json(const DeltaSummary& summary, const std::string& path) {
  Json json = {{"path", path}, {"size", summary.size}, {"delta_size", summary.delta_size}};
  add_digests(json, summary.digests);
  return json;
}

}  // namespace pulsepack::cli
