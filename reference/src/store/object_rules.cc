#include "store/object_rules.h"

#include <limits>

#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"

namespace pulsepack {
namespace {

// Wraps an exception of the caller's sink, so that it is not reported as an error of the object.
struct SinkFailure : std::exception {
  std::exception_ptr cause = std::current_exception();
};

[[noreturn]] void fail_object(ErrorClass error_class, const std::string& key, const std::string& cause) {
  throw Error(error_class, fmt::format("{}: {}", key, cause), key);
}

}  // namespace

void check_key(const std::string& key) {
  if (is_valid_key(key)) return;
  fail(ErrorClass::usage,
       "{} is not a valid key: use NAME or FOLDER/NAME, made of a-z, 0-9, '.', '_' and '-', without '..' or "
       "a leading '.'",
       quote(key));
}

void check_key_prefix(const std::string& prefix) {
  if (is_valid_key(prefix) || is_valid_key(prefix + "a")) return;
  fail(ErrorClass::usage, "{} is not the start of a valid key", quote(prefix));
}

void check_range(const std::string& key, ByteRange range) {
  check_key(key);
  if (range.size == 0 || range.size > std::numeric_limits<std::uint64_t>::max() - range.offset) {
    fail_object(ErrorClass::usage, key,
                fmt::format("{} bytes at offset {} are not a valid range", range.size, range.offset));
  }
}

std::string cache_control_for(std::string_view key, bool is_conditional) {
  const bool may_change = is_conditional || is_mutable_key(key) || key.starts_with(kProbeFolder);
  return may_change ? "no-cache" : "max-age=31536000, immutable";
}

ObjectVersion version_from_content(ByteView bytes) { return "sha256:" + to_hex(sha256(bytes).bytes); }

VersionedObject unless_known(Bytes bytes, ObjectVersion version, const std::optional<ObjectVersion>& known) {
  if (version == known) return {VersionedObject::State::unchanged, {}, std::move(version)};
  return {VersionedObject::State::fetched, std::move(bytes), std::move(version)};
}

void download_object(const std::string& key, const ByteSink& sink,
                     const std::function<void(const ByteSink&)>& download) {
  const ByteSink guarded = [&](ByteView piece) {
    try {
      sink(piece);
    } catch (...) {
      throw SinkFailure();
    }
  };
  try {
    with_error_context(key, [&] { download(guarded); });
  } catch (const SinkFailure& failure) {
    std::rethrow_exception(failure.cause);
  }
}

void fail_absent(const Store& store, const std::string& key) {
  fail_object(ErrorClass::missing, key, fmt::format("no such object in {}", quote(store.location())));
}

void fail_too_short(const Store& store, const std::string& key, ByteRange range) {
  fail_object(ErrorClass::corrupt, key,
              fmt::format("the object in {} ends before byte {}", quote(store.location()),
                          range.offset + range.size));
}

void fail_too_large(const Store& store, const std::string& key, std::uint64_t max_size) {
  fail_object(ErrorClass::limit, key,
              fmt::format("the object in {} is larger than the limit of {} bytes", quote(store.location()),
                          max_size));
}

}  // namespace pulsepack
