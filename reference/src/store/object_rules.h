// What every back end agrees on: which keys are allowed, and the errors about an object.
#pragma once

#include <string>
#include <string_view>

#include "format/keys.h"
#include "pulsepack/store.h"

namespace pulsepack {

// These throw `usage`.
void check_key(const std::string& key);
void check_key_prefix(const std::string& prefix);
void check_range(const std::string& key, ByteRange range);

// The value of Cache-Control to write the object with.
std::string cache_control_for(std::string_view key, bool is_conditional);

// A version for stores that have no trustworthy one of their own.
ObjectVersion version_from_content(ByteView bytes);
VersionedObject unless_known(Bytes bytes, ObjectVersion version, const std::optional<ObjectVersion>& known);

// Has `download` feed `sink`. Its errors are blamed on the object, and those of the sink are not.
void download_object(const std::string& key, const ByteSink& sink,
                     const std::function<void(const ByteSink&)>& download);

[[noreturn]] void fail_absent(const Store& store, const std::string& key);
[[noreturn]] void fail_too_short(const Store& store, const std::string& key, ByteRange range);
[[noreturn]] void fail_too_large(const Store& store, const std::string& key, std::uint64_t max_size);

}  // namespace pulsepack
