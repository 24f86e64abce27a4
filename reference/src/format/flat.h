// Reading and writing the FlatBuffers bodies of objects. Only .cc files include it.
#pragma once

#include <bit>
#include <map>
#include <string>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "common_generated.h"
#include "format/flat_schema.h"
#include "format/object.h"
#include "pulsepack/origin.h"

namespace pulsepack {

using FlatBuilder = flatbuffers::FlatBufferBuilder;
template <typename T>
using FlatOffset = flatbuffers::Offset<T>;
template <typename T>
using FlatTables = flatbuffers::Vector<FlatOffset<T>>;

// Copies values out of one verified buffer. It charges for each of them, because many offsets may point at
// one string or table and make a small buffer expand without bound.
class FlatReader {
 public:
  explicit FlatReader(ByteView buffer);

  // The fields of a feature may be read only if it is among `named`, here or in a later verify().
  template <typename Root>
  const Root& root(const features::Names& named = {}) {
    verify<Root>(named);
    return table(flatbuffers::GetRoot<Root>(buffer_.data()), "root");
  }

  template <typename Root>
  void verify(const features::Names& named) const {
    if (!is_valid_flat(buffer_, *Root::MiniReflectTypeTable(), named))
      fail(ErrorClass::malformed, "it is not a valid FlatBuffer");
  }

  template <typename T>
  static const T& required(const T* field, std::string_view name) {
    if (field == nullptr) fail(ErrorClass::malformed, "the field '{}' is absent", name);
    return *field;
  }

  template <typename T>
  const T& table(const T* field, std::string_view name) {
    charge(64);
    return required(field, name);
  }

  // Maps `convert` over a vector of tables.
  template <typename T, typename Convert>
  auto tables(const FlatTables<T>* vector, const Convert& convert) {
    std::vector<std::invoke_result_t<Convert, const T&>> out;
    if (vector == nullptr) return out;
    charge(std::uint64_t{4} * vector->size());
    for (const T* element : *vector) out.push_back(convert(table(element, "element")));
    return out;
  }

  // The same for tables that `convert` turns into a name and a value. The names must ascend.
  template <typename T, typename Convert>
  auto sorted_map(const FlatTables<T>* vector, std::string_view what, const Convert& convert) {
    std::map<std::string, typename std::invoke_result_t<Convert, const T&>::second_type> map;
    for (auto& entry : tables(vector, convert)) {
      if (!map.empty() && map.rbegin()->first >= entry.first)
        fail(ErrorClass::malformed, "the {} {} is repeated or out of order", what, quote(entry.first));
      map.insert(std::move(entry));
    }
    return map;
  }

  // Copies a vector of scalars or structs into `Out`, which has the same layout.
  template <typename Out, typename In>
  std::vector<Out> values(const flatbuffers::Vector<In>* vector) {
    using Element = std::remove_pointer_t<In>;
    static_assert(sizeof(Out) == sizeof(Element) && std::is_trivially_copyable_v<Out>);
    if (vector == nullptr || vector->size() == 0) return {};
    check_alignment(vector->Data(), alignof(Element));
    charge(std::uint64_t{sizeof(Out)} * vector->size());
    std::vector<Out> out(vector->size());
    std::memcpy(static_cast<void*>(out.data()), vector->Data(), out.size() * sizeof(Out));
    return out;
  }

  std::string text(const flatbuffers::String* field, std::string_view name);
  std::string key(const flatbuffers::String* field);
  std::vector<std::string> features(const FlatTables<flatbuffers::String>* names);
  // Returns the names, once it has refused any that this implementation lacks in that list.
  features::Names refuse_features(const FlatTables<flatbuffers::String>* names,
                                  features::List list = features::List::other);
  ObjectRef ref(const fb::Ref* field, std::uint64_t max_size);
  Page page(const fb::Page& field);
  Origin origin(const fb::Origin* field);

  static Digest digest(const fb::Hash* field, std::string_view name) {
    return std::bit_cast<Digest>(required(field, name));
  }
  template <typename Table>
  static Digests digests(const Table& table) {
    return {{digest(table.weights_digest(), "weights_digest").bytes},
            {digest(table.checkpoint_digest(), "checkpoint_digest").bytes}};
  }
  // A step, serial, generation or epoch.
  static std::uint64_t number(std::uint64_t value, std::string_view name);
  // Throws `limit` once the copies add up to 16 times the buffer.
  void charge(std::uint64_t cost);

 private:
  void check_alignment(const std::uint8_t* data, std::size_t alignment) const;

  Bytes buffer_;  // a copy, because the generated accessors need aligned memory
  std::uint64_t budget_;
};

// Converts one of our structs, or an empty optional, to the pointer that a generated Create function takes.
template <typename Flat>
class FlatStruct {
 public:
  template <typename Ours>
  explicit FlatStruct(const Ours& value) : value_(std::bit_cast<Flat>(value)) {}
  template <typename Ours>
  explicit FlatStruct(const std::optional<Ours>& value) {
    if (value) value_ = std::bit_cast<Flat>(*value);
  }
  const Flat* get() const { return value_ ? &*value_ : nullptr; }

 private:
  std::optional<Flat> value_;
};
using FlatHash = FlatStruct<fb::Hash>;

template <typename Flat, typename Values>
FlatOffset<flatbuffers::Vector<const Flat*>> write_structs(FlatBuilder& builder, const Values& values) {
  static_assert(sizeof(Flat) == sizeof(values[0]));
  if (values.empty()) return {};
  Flat* out = nullptr;
  const auto vector = builder.CreateUninitializedVectorOfStructs(values.size(), &out);
  std::memcpy(static_cast<void*>(out), values.data(), values.size() * sizeof(Flat));
  return vector;
}

template <typename Values, typename Write>
auto write_tables(FlatBuilder& builder, const Values& values, const Write& write) {
  std::vector<decltype(write(builder, *values.begin()))> offsets;
  offsets.reserve(values.size());
  for (const auto& value : values) offsets.push_back(write(builder, value));
  return offsets.empty() ? decltype(builder.CreateVector(offsets))() : builder.CreateVector(offsets);
}

FlatOffset<FlatTables<flatbuffers::String>> write_features(FlatBuilder& builder,
                                                           const std::vector<std::string>& names);
FlatOffset<fb::Ref> write_ref(FlatBuilder& builder, const ObjectRef& ref);
FlatOffset<fb::Page> write_page(FlatBuilder& builder, const Page& page);
FlatOffset<fb::Origin> write_origin(FlatBuilder& builder, const Origin& origin);

// `prefix`, followed by the finished buffer.
template <typename Root>
Bytes finish_flat(Bytes prefix, FlatBuilder& builder, FlatOffset<Root> root) {
  builder.Finish(root);
  append(prefix, {builder.GetBufferPointer(), builder.GetSize()});
  return prefix;
}

}  // namespace pulsepack
