// Digest, diff and patch.
#include <algorithm>

#include "c_api/boundary.h"
#include "c_api/settings.h"
#include "c_api/values.h"

using namespace pulsepack;
using namespace pulsepack::c_api;

struct pulsepack_delta {
  Bytes bytes;
};

pulsepack_status pulsepack_digest(const pulsepack_tensors* tensors, const pulsepack_options* options,
                                  pulsepack_digests* digests) {
  return guarded([&] {
    required(digests, "digests");
    const Settings settings(options);
    *digests = digests_for_c(digest_tensors(views_in(tensors), settings.arrangement(), settings.runtime(),
                                            settings.digest_scheme().value_or(DigestScheme::sha256)));
  });
}

pulsepack_status pulsepack_diff(const pulsepack_tensors* old_tensors, const pulsepack_tensors* new_tensors,
                                const pulsepack_options* options, pulsepack_delta** delta) {
  return hand_out(delta, "delta", [&] {
    const Settings settings(options);
    Bytes bytes;
    const auto keep = [&](ByteView piece) { bytes.insert(bytes.end(), piece.begin(), piece.end()); };
    diff_tensors(views_in(old_tensors, "old_tensors"), views_in(new_tensors, "new_tensors"), keep,
                 {.encoding = settings.encoding(), .key = settings.key()}, settings.arrangement(),
                 settings.runtime());
    return new pulsepack_delta{std::move(bytes)};
  });
}

pulsepack_status pulsepack_delta_bytes(const pulsepack_delta* delta, const void** bytes, size_t* size) {
  return guarded([&] {
    *required(bytes, "bytes") = required(delta, "delta")->bytes.data();
    *required(size, "size") = delta->bytes.size();
  });
}

void pulsepack_delta_free(pulsepack_delta* delta) { delete delta; }

pulsepack_status pulsepack_patch(const pulsepack_tensors* tensors, const void* delta, size_t size,
                                 const pulsepack_options* options) {
  return guarded([&] {
    const Settings settings(options);
    ByteView rest(static_cast<const std::uint8_t*>(required(delta, "delta")), size);
    const auto read = [&](MutableByteView out) {
      const std::size_t count = std::min(out.size(), rest.size());
      std::copy_n(rest.begin(), count, out.begin());
      rest = rest.subspan(count);
      return count;
    };
    patch_tensors(views_in(tensors), read, settings.trust(), settings.runtime());
  });
}
