// A flat space of keys and bytes. Every method may be called from many threads at once.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "pulsepack/options.h"
#include "pulsepack/types.h"

namespace pulsepack {

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

// Receives consecutive pieces of a download. An exception from it ends the download and propagates.
using ByteSink = std::function<void(ByteView)>;

// An opaque token for one state of an object, such as an ETag.
using ObjectVersion = std::string;

struct VersionedObject {
  enum class State { absent, unchanged, fetched };
  State state = State::absent;
  Bytes bytes;
  ObjectVersion version;
};

struct ListedObject {
  std::string key;
  std::uint64_t size = 0;
};

// How a bucket is to keep what is written, by the names of the URL's options: `sse`, `sse_kms_key_id` and
// `storage_class`, with `gs_` in front for gs://. An empty value turns a remembered one off.
using WriteSettings = std::map<std::string, std::string>;

struct NetworkOptions {
  unsigned connections = 8;
  unsigned retries = 10;
  std::chrono::milliseconds stall_timeout{30'000};
  std::uint64_t max_bytes_per_second = 0;  // 0: no limit
  std::string proxy;                       // empty: the usual environment variables
  std::string ca_bundle;
  std::string bearer_token;  // for http(s) stores
  // Other places to look for a fork's origin: stores, repositories of the hub, or local checkpoints.
  std::vector<std::string> origins;
};

// Facts about a store that never change. The defaults are safe for any store. One that wraps another should
// pass them on.
struct StoreCapabilities {
  std::optional<std::filesystem::path> directory;  // if the objects are files below it
  bool is_read_only = false;
  // A server may ignore preconditions without saying so, and writers must probe for that.
  bool needs_probe = true;
  // The server may accept a conditional replace of an absent object, as some releases of MinIO do.
  bool may_replace_absent = true;
  // For a store in a bucket or on a web server: what all stores there share, and this one's path within it.
  std::string server;
  std::string prefix;
};

// Back ends retry passing faults themselves, then throw `unavailable`, `denied` or `io`.
// Errors carry the key in Error::object().
class PULSEPACK_API Store {
 public:
  virtual ~Store() = default;

  // Where the store is, for messages: without credentials, and safe to print on a terminal.
  virtual std::string location() const = 0;

  // Where the credentials come from, for people, without any secret. It may have to look them up.
  virtual std::string credentials_source() { return "none are needed"; }

  // Gives `sink` each byte of the non-empty `range` once, in order, as it arrives. Throws `missing` if there
  // is no such object, and `corrupt` if it ends before the range does.
  virtual void get_range(const std::string& key, ByteRange range, const ByteSink& sink) = 0;

  // Fetches a whole object, unless it is still at the version `known`. Throws `limit` past `max_size`.
  virtual VersionedObject get(const std::string& key, std::uint64_t max_size,
                              const std::optional<ObjectVersion>& known) = 0;

  virtual std::optional<std::uint64_t> size_of(const std::string& key) = 0;

  // Writes an immutable object, whole or not at all, and durably. It replaces what is there.
  virtual void put(const std::string& key, ByteView bytes) = 0;

  // Writes the mutable object if it is at `expected`, or absent if that is empty. False means refused, which
  // a retry of a write that did land can also cause. After an exception the write may or may not land.
  // Throws `unsupported` if the store takes no such condition.
  virtual bool compare_and_swap(const std::string& key, ByteView bytes,
                                const std::optional<ObjectVersion>& expected) = 0;

  // Removing an absent object succeeds.
  virtual void remove(const std::string& key) = 0;

  // Visits the objects whose keys start with `prefix`, in any order.
  virtual void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) = 0;

  virtual StoreCapabilities capabilities() const { return {}; }

  // False if the store itself knows that compare_and_swap cannot refuse. check_store() also probes.
  virtual bool honours_preconditions() { return true; }

  // How many transfers are worth having in flight.
  virtual unsigned parallelism() const = 0;

  // What the user asked for in opening the store, for the chain to remember.
  virtual WriteSettings write_settings() const { return {}; }

  // Later writes use these, apart from the names in write_settings() and those that are for another kind of
  // store. Each call replaces the last. Call it before any write. If the store should honour a setting and
  // cannot, its writes throw `usage`.
  virtual void adopt_write_settings(const WriteSettings& /*remembered*/) {}

  // What it was opened with. The origin of its run is reached in the same way.
  virtual NetworkOptions network() const { return {}; }

  // The store at a path such as "../sft" from this one, with the same server and credentials. Null if the
  // path leaves the bucket, the server or the directory tree, or if this kind of store has no neighbours.
  virtual std::shared_ptr<Store> open_relative(const std::string& /*path*/) const { return nullptr; }

  // The names of the folders directly in it, which may hold other stores.
  virtual std::vector<std::string> list_folders() { return {}; }
};

// `location` is a directory, s3://bucket/prefix, gs://bucket/prefix or an http(s) URL.
// Opening creates nothing and makes no request.
PULSEPACK_API std::shared_ptr<Store> open_store(const std::string& location,
                                                const NetworkOptions& network = {},
                                                const Runtime& runtime = {});

}  // namespace pulsepack
