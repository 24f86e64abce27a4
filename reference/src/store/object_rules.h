// What every back end agrees on: which keys are allowed, and the errors about an object.
#pragma once

#include <string>
#include <string_view>

#include "pulsepack/store.h"

namespace pulsepack {

// `NAME` or `FOLDER/NAME`, as spec/stores.md defines them.
bool is_valid_key(std::string_view key);

// These throw `usage`.
void check_key(const std::string& key);
void check_key_prefix(const std::string& prefix);
void check_range(const std::string& key, ByteRange range);

// Objects outside the folders, such as the chain, change. No cache may answer for them.
inline bool is_mutable_key(std::string_view key) { return key.find('/') == std::string_view::npos; }

// A version for stores that have no trustworthy one of their own.
ObjectVersion version_from_content(ByteView bytes);
VersionedObject unless_known(Bytes bytes, ObjectVersion version, const std::optional<ObjectVersion>& known);

[[noreturn]] void fail_absent(const Store& store, const std::string& key);
[[noreturn]] void fail_too_short(const Store& store, const std::string& key, ByteRange range);
[[noreturn]] void fail_too_large(const Store& store, const std::string& key, std::uint64_t max_size);

}  // namespace pulsepack
