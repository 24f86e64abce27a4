#include "chain/mirror_settings.h"

#include "base/fail.h"

namespace pulsepack {
namespace {

WriteSettings own_settings_of(const Repository& repository) {
  VersionedObject object;
  try {
    object = repository.get(kMirrorSettingsKey, 64 * kKiB);
  } catch (const Error& error) {
    // S3 answers so for an absent key, to a writer that may not list.
    if (error.error_class() != ErrorClass::denied) throw;
  }
  if (object.state != VersionedObject::State::fetched) return {};
  try {
    return decode_settings(object.bytes).bucket;
  } catch (const Error& error) {
    fail(ErrorClass::corrupt,
         "{} at {} is damaged: {}; delete it, and give the mirror's encryption and storage class in its URL",
         kMirrorSettingsKey, repository.location(), error.what());
  }
}

}  // namespace

void adopt_run_settings(const Repository& repository, const Chain* chain) {
  WriteSettings settings = own_settings_of(repository);
  if (chain != nullptr) settings.insert(chain->settings.bucket.begin(), chain->settings.bucket.end());
  repository.adopt_write_settings(settings);
}

void keep_mirror_settings(const Repository& mirror) {
  WriteSettings settings = mirror.write_settings();
  if (settings.empty()) return;
  const WriteSettings own = own_settings_of(mirror);
  settings.insert(own.begin(), own.end());
  if (settings != own) mirror.put(kMirrorSettingsKey, encode_settings({.bucket = settings}));
}

}  // namespace pulsepack
