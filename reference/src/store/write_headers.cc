#include "store/write_headers.h"

#include "base/fail.h"
#include "base/text.h"
#include "store/settings.h"

namespace pulsepack {
namespace {

// Amazon's limit on the name of a key.
constexpr std::size_t kMaxSettingSize = 2048;

std::string setting_name(const std::string& option, Provider provider) {
  return provider == Provider::gcs ? "gs_" + option : option;
}

}  // namespace

WriteSettings write_settings_in(const std::map<std::string, std::string>& options, Provider provider) {
  WriteSettings settings;
  for (const auto& [name, value] : options) {
    if (!value.empty() && (name == "sse" || name == "sse_kms_key_id" || name == "storage_class"))
      settings[setting_name(name, provider)] = value == "none" ? "" : value;
  }
  if (settings.contains("gs_sse")) fail(ErrorClass::usage, "sse is for s3:// alone");
  // The encryption mode and the KMS key imply each other, so a remembered one never contradicts a given one.
  if (settings.contains("sse_kms_key_id") && !settings["sse_kms_key_id"].empty())
    settings.emplace("sse", "aws:kms");
  if (settings.contains("sse") && !settings["sse"].starts_with("aws:kms"))
    settings.emplace("sse_kms_key_id", "");
  return settings;
}

WriteHeaders write_headers_for(WriteSettings settings, Provider provider) {
  const bool is_s3 = provider == Provider::s3;
  const std::string& kms_key = settings[setting_name("sse_kms_key_id", provider)];
  const std::string& storage_class = settings[setting_name("storage_class", provider)];
  WriteHeaders headers;
  if (const std::string& encryption = settings["sse"]; is_s3 && !(encryption.empty() && kms_key.empty())) {
    if (encryption != "aws:kms" && encryption != "aws:kms:dsse" &&
        (encryption != "AES256" || !kms_key.empty()))
      fail(ErrorClass::usage, "sse must be aws:kms, aws:kms:dsse or, without sse_kms_key_id, AES256 or none");
    headers.for_all["x-amz-server-side-encryption"] = encryption;
  }
  if (!kms_key.empty()) {
    if (kms_key.size() > kMaxSettingSize || !is_word(kms_key, ":/_-."))
      fail(ErrorClass::usage, "{} is not the name of a KMS key", quote(kms_key));
    headers
        .for_all[is_s3 ? "x-amz-server-side-encryption-aws-kms-key-id" : "x-goog-encryption-kms-key-name"] =
        kms_key;
  }
  if (!storage_class.empty()) {
    if (storage_class.size() > kMaxSettingSize || !is_word(storage_class, "_"))
      fail(ErrorClass::usage, "{} is not a storage class", quote(storage_class));
    headers.for_packs[is_s3 ? "x-amz-storage-class" : "x-goog-storage-class"] = storage_class;
  }
  return headers;
}

bool asks_for_encryption(WriteSettings settings) {
  return !first_set({settings["sse"], settings["sse_kms_key_id"], settings["gs_sse_kms_key_id"]}).empty();
}

}  // namespace pulsepack
