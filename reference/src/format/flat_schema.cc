#include "format/flat_schema.h"

#include <flatbuffers/minireflect.h>

#include "chain_generated.h"
#include "edge_generated.h"
#include "manifest_generated.h"

namespace pulsepack {
namespace {

using flatbuffers::TypeTable;

struct FeatureField {
  flatbuffers::TypeFunction table;
  flatbuffers::voffset_t slot;
  const char* feature;
};

constexpr auto kFeatureFields = std::to_array<FeatureField>({
    {fb::FileTypeTable, fb::File::VT_SEGMENTS, features::kSegments},
    {fb::FileTypeTable, fb::File::VT_PLAIN_HASH, features::kSegments},
    {fb::ChainTypeTable, fb::Chain::VT_TAGS, features::kTags},
    {fb::ChainTypeTable, fb::Chain::VT_SETTINGS, features::kSettings},
    {fb::FileRetentionTypeTable, fb::FileRetention::VT_KEEP_EVERY, features::kFileMilestones},
    {fb::ChainTypeTable, fb::Chain::VT_ORIGIN, features::kOrigin},
    {fb::EdgeRecordTypeTable, fb::EdgeRecord::VT_BORROWED_SIZE, features::kOrigin},
    {fb::EdgeTypeTable, fb::Edge::VT_ORIGIN, features::kOrigin},
    {fb::EdgeTypeTable, fb::Edge::VT_BORROWED, features::kOrigin},
    {fb::EdgeTypeTable, fb::Edge::VT_ORIGIN_FILES, features::kOrigin},
});

// NOLINTBEGIN(misc-no-recursion): no type of the schema contains itself
std::size_t alignment_of(const FlatField& field) {
  if (field.base != flatbuffers::ET_SEQUENCE) return flatbuffers::InlineSize(field.base, field.type);
  std::size_t widest = 1;
  for (std::size_t id = 0; id < field.type->num_elems; ++id)
    widest = std::max(widest, alignment_of(field_of(*field.type, id)));
  return widest;
}

// Takes positions, so that no address outside the buffer is ever formed.
class SchemaVerifier {
 public:
  SchemaVerifier(ByteView buffer, const features::Names& named)
      : data_(buffer.data()), checks_(data_, buffer.size(), 64, buffer.size() / 4), named_(named) {}

  bool pointer_to_table(std::size_t at, const TypeTable& type) {
    const std::size_t start = follow(at);
    if (start == 0 || !checks_.VerifyTableStart(data_ + start)) return false;
    const auto* table = reinterpret_cast<const flatbuffers::Table*>(data_ + start);
    for (std::size_t id = 0; id < type.num_elems; ++id) {
      const FlatField field = field_of(type, id);
      const std::size_t offset = table->GetOptionalFieldOffset(field.slot);
      if (offset == 0 || !field_counts(type, field, named_)) continue;
      if (!(field.is_vector ? pointer_to_vector(start + offset, field) : value(start + offset, field)))
        return false;
    }
    return checks_.EndTable();
  }

 private:
  // 0 for a bad pointer.
  std::size_t follow(std::size_t at) const {
    const std::size_t distance = checks_.VerifyOffset(at);
    return distance == 0 ? 0 : at + distance;
  }

  bool value(std::size_t at, const FlatField& field) {
    if (field.is_table()) return pointer_to_table(at, *field.type);
    if (field.base == flatbuffers::ET_STRING) {
      const std::size_t start = follow(at);
      return start != 0 && checks_.VerifyString(reinterpret_cast<const flatbuffers::String*>(data_ + start));
    }
    return at % alignment_of(field) == 0 &&
           checks_.Verify(at, flatbuffers::InlineSize(field.base, field.type));
  }

  bool pointer_to_vector(std::size_t at, const FlatField& field) {
    const std::size_t start = follow(at);
    const std::size_t size = flatbuffers::InlineSize(field.base, field.type);
    std::size_t end = 0;
    if (start == 0 || !checks_.VerifyVectorOrString(data_ + start, size, &end)) return false;
    const bool has_pointers = field.is_table() || field.base == flatbuffers::ET_STRING;
    for (std::size_t element = start + sizeof(flatbuffers::uoffset_t); element < end; element += size) {
      if (!value(element, field)) return false;
      // Numbers and structs are all aligned if the first is.
      if (!has_pointers) break;
    }
    return true;
  }

  const std::uint8_t* data_;
  flatbuffers::Verifier checks_;
  const features::Names& named_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

FlatField field_of(const TypeTable& type, std::size_t id) {
  const flatbuffers::TypeCode code = type.type_codes[id];
  return {static_cast<flatbuffers::ElementaryType>(code.base_type), code.is_repeating != 0,
          code.sequence_ref < 0 ? nullptr : type.type_refs[code.sequence_ref](),
          flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(id))};
}

bool field_counts(const TypeTable& table, const FlatField& field, const features::Names& named) {
  return std::ranges::all_of(kFeatureFields, [&](const FeatureField& known) {
    return known.slot != field.slot || known.table() != &table || features::has(named, known.feature);
  });
}

bool is_valid_flat(ByteView buffer, const TypeTable& root, const features::Names& named) {
  constexpr std::size_t kSmallestBuffer = 12;
  return buffer.size() >= kSmallestBuffer && SchemaVerifier(buffer, named).pointer_to_table(0, root);
}

}  // namespace pulsepack
