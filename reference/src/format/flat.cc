#include "format/flat.h"

#include "base/text.h"
#include "format/keys.h"
#include "format/limits.h"
#include "format/origin.h"

namespace pulsepack {

FlatReader::FlatReader(ByteView buffer)
    : buffer_(buffer.begin(), buffer.end()), budget_(16 * buffer.size()) {}

void FlatReader::charge(std::uint64_t cost) {
  if (cost > budget_)
    fail(ErrorClass::limit, "its shared tables and strings expand to over 16 times its size");
  budget_ -= cost;
}

void FlatReader::check_alignment(const std::uint8_t* data, std::size_t alignment) const {
  if (static_cast<std::size_t>(data - buffer_.data()) % alignment != 0) {
    fail(ErrorClass::malformed, "a vector is not aligned for its elements");
  }
}

std::string FlatReader::text(const flatbuffers::String* field, std::string_view name) {
  charge(required(field, name).size());
  std::string value = field->str();
  if (!is_utf8(value)) fail(ErrorClass::malformed, "the {} {} is not UTF-8", name, quote(value));
  return value;
}

std::string FlatReader::key(const flatbuffers::String* field) {
  std::string value = text(field, "key");
  if (!generation_of_key(value)) fail(ErrorClass::malformed, "{} is not a valid key", quote(value));
  return value;
}

std::vector<std::string> FlatReader::features(const FlatTables<flatbuffers::String>* names) {
  std::vector<std::string> out;
  if (names == nullptr) return out;
  if (names->size() > limits::kFeatures)
    fail(ErrorClass::limit, "it lists more than {} features", limits::kFeatures);
  charge(std::uint64_t{4} * names->size());
  for (const flatbuffers::String* name : *names) out.push_back(text(name, "feature"));
  return out;
}

features::Names FlatReader::refuse_features(const FlatTables<flatbuffers::String>* names,
                                            features::List list) {
  features::Names needed = features(names);
  features::check_supported(needed, list);
  return needed;
}

ObjectRef FlatReader::ref(const fb::Ref* field, std::uint64_t max_size) {
  const fb::Ref& flat = table(field, "reference");
  ObjectRef out{key(flat.key()), flat.size(), digest(flat.sha256(), "sha256")};
  if (out.size > max_size) {
    fail(ErrorClass::limit, "{} is said to have {} bytes, and the limit is {}", out.key, out.size, max_size);
  }
  return out;
}

Page FlatReader::page(const fb::Page& field) {
  if ((field.stored() == nullptr) == (field.inlined() == nullptr)) {
    fail(ErrorClass::malformed, "a page must be either stored or inlined");
  }
  if (field.stored() != nullptr) return {.stored = ref(field.stored(), limits::kPageSize)};
  if (field.inlined()->size() > limits::kPageSize) {
    fail(ErrorClass::limit, "an inlined page is larger than {} bytes", limits::kPageSize);
  }
  return {.inlined = values<std::uint8_t>(field.inlined())};
}

Origin FlatReader::origin(const fb::Origin* field) {
  const fb::Origin& flat = table(field, "origin");
  Origin out{text(flat.location(), "location")};
  if (flat.commit() != nullptr) {
    out.commit = text(flat.commit(), "commit");
    if (out.commit.empty()) fail(ErrorClass::malformed, "its origin's commit is empty");
  } else {
    out.run = std::bit_cast<RunId>(required(flat.run(), "run"));
    out.manifest = digest(flat.manifest(), "manifest");
    out.step = Step{flat.step()};
    if (flat.pin() != nullptr && !is_tag_name(out.pin = text(flat.pin(), "pin")))
      fail(ErrorClass::malformed, "its origin's pin {} is no tag", quote(out.pin));
  }
  check_origin(out);
  return out;
}

std::uint64_t FlatReader::number(std::uint64_t value, std::string_view name) {
  if (value > limits::kNumber) fail(ErrorClass::limit, "the {} {} is not below 2^63", name, value);
  return value;
}

FlatOffset<FlatTables<flatbuffers::String>> write_features(FlatBuilder& builder,
                                                           const std::vector<std::string>& names) {
  return write_tables(builder, names,
                      [](FlatBuilder& to, const std::string& name) { return to.CreateString(name); });
}

FlatOffset<fb::Ref> write_ref(FlatBuilder& builder, const ObjectRef& ref) {
  return fb::CreateRef(builder, builder.CreateString(ref.key), ref.size, FlatHash(ref.sha256).get());
}

FlatOffset<fb::Page> write_page(FlatBuilder& builder, const Page& page) {
  if (page.stored) return fb::CreatePage(builder, write_ref(builder, *page.stored));
  return fb::CreatePage(builder, {}, builder.CreateVector(page.inlined));
}

FlatOffset<fb::Origin> write_origin(FlatBuilder& builder, const Origin& origin) {
  const auto location = builder.CreateString(origin.location);
  if (origin.is_on_hub()) return fb::CreateOrigin(builder, location, builder.CreateString(origin.commit));
  const auto pin = origin.pin.empty() ? 0 : builder.CreateString(origin.pin);
  return fb::CreateOrigin(builder, location, {}, FlatStruct<fb::Id>(origin.run).get(),
                          FlatHash(origin.manifest).get(), number_of(origin.step), pin);
}

}  // namespace pulsepack
