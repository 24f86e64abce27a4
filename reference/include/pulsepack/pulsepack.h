// The C ABI, for C99 and C++: digest, diff, patch, publish and follow, for tensors in host memory.
//
// Errors     A call that can fail returns a pulsepack_status, and sets the handle that it would have made to
//            NULL. A NULL argument is PULSEPACK_ERROR_USAGE, unless it is called optional. Nothing throws.
// Ownership  Release each handle with its own _free function, in any order; those accept NULL. Strings and
//            structs are copied during the call. The data of tensors is never copied, and stays the caller's.
// Threads    A publisher, or a follower together with its updates, is for one thread at a time. Other handles
//            may be shared. Stop a call with a canceller, and never with pthread_cancel or longjmp.
// Options    Are optional. Zero the struct, set `struct_size` to its sizeof, and fill in what you need.
//            Later releases add fields only at the end. A struct without `struct_size` never changes.
#pragma once

#include <stddef.h>
#include <stdint.h>

// As in export.h, so that this header needs no other.
#define PULSEPACK_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

// The classes of spec/errors.md, with the values of pulsepack::ErrorClass. Later releases may add more.
typedef int pulsepack_status;
enum {
  PULSEPACK_OK = 0,
  PULSEPACK_ERROR_INTERNAL = 1,  // out of memory or threads, or a fault of the library
  PULSEPACK_ERROR_USAGE = 2,
  PULSEPACK_ERROR_IO = 3,
  PULSEPACK_ERROR_CORRUPT = 4,
  PULSEPACK_ERROR_MALFORMED = 5,
  PULSEPACK_ERROR_UNSUPPORTED = 6,
  PULSEPACK_ERROR_LIMIT = 7,
  PULSEPACK_ERROR_MISMATCH = 8,
  PULSEPACK_ERROR_WRONG_BASE = 9,
  PULSEPACK_ERROR_CONFLICT = 10,
  PULSEPACK_ERROR_NOT_FOUND = 11,
  PULSEPACK_ERROR_MISSING = 12,
  PULSEPACK_ERROR_PRUNED = 13,
  PULSEPACK_ERROR_UNTRUSTED = 14,
  PULSEPACK_ERROR_ROLLBACK = 15,
  PULSEPACK_ERROR_BAD_CHECKPOINT = 16,
  PULSEPACK_ERROR_UNAVAILABLE = 17,
  PULSEPACK_ERROR_DENIED = 18,
  PULSEPACK_ERROR_BUSY = 19,
  PULSEPACK_ERROR_TORN = 20,
  PULSEPACK_ERROR_CANCELLED = 21
};

// "0.1.0", for ever valid.
PULSEPACK_API const char* pulsepack_version(void);
// One printable line about this thread's last failure, valid until its next one. Empty before the first.
PULSEPACK_API const char* pulsepack_error_message(void);

// Makes the calls that were given it, now and later, fail with PULSEPACK_ERROR_CANCELLED. That includes all
// calls of a publisher or follower that was opened with it, apart from a commit.
typedef struct pulsepack_canceller pulsepack_canceller;
PULSEPACK_API pulsepack_status pulsepack_canceller_new(pulsepack_canceller** canceller);
PULSEPACK_API pulsepack_status pulsepack_cancel(pulsepack_canceller* canceller);
PULSEPACK_API void pulsepack_canceller_free(pulsepack_canceller* canceller);

enum {
  PULSEPACK_CAST_TO_BF16 = 1 << 0,    // digest, diff, publisher: round F32 tensors to BF16
  PULSEPACK_SINGLE_WRITER = 1 << 1,   // publisher: nobody else writes, so the store need not refuse them
  PULSEPACK_PRUNE = 1 << 2,           // publisher: apply the store's retention policy, or else the default
  PULSEPACK_PARTIAL = 1 << 3,         // follower: follow just the names that the tensors have
  PULSEPACK_CHECKSUMS_ONLY = 1 << 4,  // follower: check object hashes and checksums, and not the digests
  PULSEPACK_XXH3 = 1 << 5,  // digest, publisher: the digests of the feature "xxh3", which a store keeps
  PULSEPACK_FAST = 1 << 6   // diff, publisher: the encoding "fast"
};

typedef struct pulsepack_options {
  size_t struct_size;
  uint32_t flags;
  uint32_t threads;          // 0: one for each core
  const char* key_file;      // diff, publisher: sign with this key
  const char* trust_file;    // patch, publisher, follower: demand this public key's signature
  const char* like;          // digest, diff, publisher: a checkpoint whose shards and other files to keep
  const char* ca_bundle;     // publisher, follower
  const char* bearer_token;  // follower, for an http(s) store
  uint64_t anchor_every;     // publisher; 0: as the store remembers, or else by cost
  const pulsepack_canceller* canceller;
  // What a person should know although the call goes on. It may run on any thread, and must not throw or call
  // the library. `context` must outlive the call, or the publisher or follower and its updates.
  void (*on_notice)(void* context, const char* notice);
  void* context;
} pulsepack_options;

// Tensors with the same data, dtype and shape are tied weights.
typedef struct pulsepack_tensor {
  const char* name;
  const char* dtype;      // as safetensors spells it: "BF16"
  const uint64_t* shape;  // optional if `rank` is 0
  size_t rank;
  void* data;     // row-major and little-endian, at any alignment; optional if `size` is 0
  uint64_t size;  // in bytes
  int read_only;  // if not 0, a call that would write to it fails first
} pulsepack_tensor;

// A list of tensors. Their data must outlive it and its updates, and no other thread may write it during a
// call. Only pulsepack_patch and pulsepack_update_commit write it.
typedef struct pulsepack_tensors pulsepack_tensors;
PULSEPACK_API pulsepack_status pulsepack_tensors_new(const pulsepack_tensor* list, size_t count,
                                                     pulsepack_tensors** tensors);
PULSEPACK_API pulsepack_status pulsepack_tensors_count(const pulsepack_tensors* tensors, size_t* count);
// The name, dtype and shape are valid as long as `tensors` is.
PULSEPACK_API pulsepack_status pulsepack_tensors_get(const pulsepack_tensors* tensors, size_t index,
                                                     pulsepack_tensor* tensor);
PULSEPACK_API void pulsepack_tensors_free(pulsepack_tensors* tensors);

// The two roots of spec/digests.md. Those of the feature "xxh3" start with these four letters and 12 zeros.
typedef struct pulsepack_digests {
  uint8_t weights[32];
  uint8_t checkpoint[32];
} pulsepack_digests;

PULSEPACK_API pulsepack_status pulsepack_digest(const pulsepack_tensors* tensors,
                                                const pulsepack_options* options, pulsepack_digests* digests);

// The bytes of a delta file.
typedef struct pulsepack_delta pulsepack_delta;
PULSEPACK_API pulsepack_status pulsepack_diff(const pulsepack_tensors* old_tensors,
                                              const pulsepack_tensors* new_tensors,
                                              const pulsepack_options* options, pulsepack_delta** delta);
// The bytes are valid as long as `delta` is.
PULSEPACK_API pulsepack_status pulsepack_delta_bytes(const pulsepack_delta* delta, const void** bytes,
                                                     size_t* size);
PULSEPACK_API void pulsepack_delta_free(pulsepack_delta* delta);

// In place. Nothing is written unless the result has the delta's weights digest.
PULSEPACK_API pulsepack_status pulsepack_patch(const pulsepack_tensors* tensors, const void* delta,
                                               size_t size, const pulsepack_options* options);

// For a step number: the head when following, and the head's plus one (0 in a new store) when publishing.
#define PULSEPACK_LATEST UINT64_MAX

typedef struct pulsepack_step {
  uint64_t number;
  uint8_t manifest[32];
  pulsepack_digests digests;  // as the manifest states them; pulsepack_digest() gives those of tensors
} pulsepack_step;

typedef struct pulsepack_step_options {
  size_t struct_size;
  const char* const* metadata;  // key, value, key, value, ..., NULL
  uint64_t rewind;              // if not 0, abandon the steps from this one on
} pulsepack_step_options;

// Keeps one copy of the last step. `store` is a directory, or an s3:// or gs:// URL.
typedef struct pulsepack_publisher pulsepack_publisher;
PULSEPACK_API pulsepack_status pulsepack_publisher_open(const char* store, const pulsepack_options* options,
                                                        pulsepack_publisher** publisher);
// Returns once the step is committed. After an error the publisher can go on. `published` is optional.
PULSEPACK_API pulsepack_status pulsepack_publish(pulsepack_publisher* publisher,
                                                 const pulsepack_tensors* tensors, uint64_t step,
                                                 const pulsepack_step_options* options,
                                                 pulsepack_step* published);
PULSEPACK_API void pulsepack_publisher_free(pulsepack_publisher* publisher);

// Makes a kept step the head, and abandons the steps after it. `head` is optional.
PULSEPACK_API pulsepack_status pulsepack_rewind(const char* store, uint64_t step,
                                                const pulsepack_options* options, pulsepack_step* head);

// `store` may also be an http(s) URL.
typedef struct pulsepack_follower pulsepack_follower;
// A step that is fetched and verified, and not yet written.
typedef struct pulsepack_update pulsepack_update;
PULSEPACK_API pulsepack_status pulsepack_follower_open(const char* store, const pulsepack_options* options,
                                                       pulsepack_follower** follower);
// These tensors own their data, which is released with them and their updates. `loaded` is optional.
PULSEPACK_API pulsepack_status pulsepack_follower_load(pulsepack_follower* follower, uint64_t step,
                                                       pulsepack_tensors** tensors, pulsepack_step* loaded);
// Only reads the tensors, so they can go on serving. `*update` is NULL if they are at that step already.
PULSEPACK_API pulsepack_status pulsepack_follower_prepare(pulsepack_follower* follower,
                                                          const pulsepack_tensors* tensors, uint64_t step,
                                                          pulsepack_update** update);
PULSEPACK_API void pulsepack_follower_free(pulsepack_follower* follower);

// New values for one tensor, for an engine that keeps a copy of its own, such as one on a GPU.
typedef struct pulsepack_change {
  pulsepack_tensor tensor;  // `data` and `size` are those of the new values; all zero if nothing changes
  const int64_t* indices;   // flat and ascending, one for each value; NULL if the values are the whole tensor
  size_t index_count;
} pulsepack_change;

PULSEPACK_API pulsepack_status pulsepack_update_step(const pulsepack_update* update, pulsepack_step* step);
PULSEPACK_API pulsepack_status pulsepack_update_tensor_count(const pulsepack_update* update, size_t* count);
// Before the commit. What `change` points to is valid until the next call with this update.
PULSEPACK_API pulsepack_status pulsepack_update_change(pulsepack_update* update, size_t index,
                                                       pulsepack_change* change);
// Writes the tensors, which nobody may read meanwhile. If they changed since the update was prepared, they
// are left as they are, with PULSEPACK_ERROR_WRONG_BASE.
PULSEPACK_API pulsepack_status pulsepack_update_commit(pulsepack_update* update);
// Drops the update if it was not committed.
PULSEPACK_API void pulsepack_update_free(pulsepack_update* update);

#ifdef __cplusplus
}
#endif
