#include "pull/records.h"

#include <algorithm>

#include "base/fail.h"
#include "base/sha256.h"
#include "format/layout.h"

namespace pulsepack {
namespace {

constexpr std::string_view kRecordMagic = "pulsepack state 1\n";

template <typename T, typename Record>
concept RecordOf = std::same_as<std::remove_const_t<T>, Record>;

// Each record lists its fields once, for the writer and the reader alike.
template <typename Codec, typename T>
void visit_fields(Codec& codec, T& value) {
  if constexpr (RecordOf<T, LastSeenChain>) {
    codec(value.run, value.key, value.epoch, value.generation, value.hash, value.head_serial,
          value.head_manifest);
  } else if constexpr (RecordOf<T, OwnedFile>) {
    codec(value.path, value.is_directory, value.size);
  } else if constexpr (RecordOf<T, CurrentRecord>) {
    codec(value.run, value.serial, value.step, value.manifest.key, value.manifest.size, value.manifest.sha256,
          value.digests, value.files, value.pruned_files, value.announced);
  } else {
    codec(value.next, value.actions, value.stale, value.patch_count);
  }
}

template <typename T>
concept PlainField = std::has_unique_object_representations_v<T>;

struct RecordWriter {
  Bytes bytes;

  void operator()(const auto&... fields) { (put(fields), ...); }

  void put(const std::optional<PublicKey>& key) { (*this)(key.has_value(), key.value_or(PublicKey{})); }
  template <typename T>
  void put(const T& field) {
    if constexpr (PlainField<T>) {
      append_le(bytes, field);
    } else if constexpr (std::ranges::range<T>) {
      append_le<std::uint64_t>(bytes, field.size());
      for (const auto& element : field) put(element);
    } else {
      visit_fields(*this, field);
    }
  }
};

struct RecordReader {
  ByteReader bytes;

  void operator()(auto&... fields) { (take(fields), ...); }

  void take(bool& flag) { flag = bytes.take_le<std::uint8_t>() != 0; }
  void take(std::optional<PublicKey>& key) {
    bool present = false;
    (*this)(present, key.emplace());
    if (!present) key.reset();
  }
  template <typename T>
  void take(T& field) {
    if constexpr (PlainField<T>) {
      field = bytes.take_le<T>();
    } else if constexpr (std::ranges::range<T>) {
      for (auto count = bytes.take_le<std::uint64_t>(); count > 0; --count) {
        field.push_back({});
        take(field.back());
      }
    } else {
      visit_fields(*this, field);
      if constexpr (RecordOf<T, OwnedFile>) check_path(field.path);
    }
  }
};

Bytes seal_record(const auto& record) {
  RecordWriter writer;
  append(writer.bytes, bytes_of(kRecordMagic));
  writer(record);
  writer(sha256(writer.bytes));
  return std::move(writer.bytes);
}

void open_record(ByteView bytes, auto& record) {
  constexpr std::size_t kHashSize = sizeof(Digest);
  if (bytes.size() < kRecordMagic.size() + kHashSize || !text_of(bytes).starts_with(kRecordMagic) ||
      sha256(bytes.first(bytes.size() - kHashSize)) != load_le<Digest>(bytes.last(kHashSize).data())) {
    fail(ErrorClass::corrupt, "it is damaged, or from another release");
  }
  try {
    RecordReader{ByteReader(bytes.subspan(kRecordMagic.size()))}(record);
  } catch (const Error& error) {
    fail_because(error.with_class(ErrorClass::corrupt), {}, "it is damaged: {}", error.what());
  }
}

}  // namespace

const OwnedFile* find_owned(std::span<const OwnedFile> files, std::string_view path) {
  const auto found =
      std::ranges::partition_point(files, [&](const OwnedFile& file) { return file.path < path; });
  return found != files.end() && found->path == path ? &*found : nullptr;
}

PulledStep CurrentRecord::summary(const CheckedDigests& checked) const {
  PulledStep pulled{step, manifest.sha256, checked, 0, files.size(), pruned_files};
  for (const OwnedFile& file : files) pulled.size += file.size;
  return pulled;
}

Bytes encode_record(const LastSeenChain& seen) { return seal_record(seen); }
Bytes encode_record(const CurrentRecord& current) { return seal_record(current); }
Bytes encode_record(const CommitPlan& plan) { return seal_record(plan); }

void decode_record(ByteView bytes, LastSeenChain& seen) { open_record(bytes, seen); }
void decode_record(ByteView bytes, CurrentRecord& current) { open_record(bytes, current); }

void decode_record(ByteView bytes, CommitPlan& plan) {
  open_record(bytes, plan);
  if (plan.actions.size() != plan.next.files.size()) fail(ErrorClass::corrupt, "its lists differ in length");
}

}  // namespace pulsepack
