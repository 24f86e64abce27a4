#include "format/chain.h"

#include <algorithm>

#include "chain_generated.h"
#include "format/features.h"
#include "format/flat.h"
#include "format/limits.h"

namespace pulsepack {
namespace {

FlatOffset<fb::EdgeRecord> write_edge_record(FlatBuilder& builder, const EdgeRecord& edge) {
  return fb::CreateEdgeRecord(builder, edge.base, write_ref(builder, edge.root), edge.total_size,
                              edge.borrowed_size);
}

FlatOffset<fb::StepRecord> write_step_record(FlatBuilder& builder, const StepRecord& record) {
  const auto manifest = write_ref(builder, record.manifest);
  const auto edges = write_tables(builder, record.edges, write_edge_record);
  const auto dropped = write_structs<fb::FileRange>(builder, record.dropped_files);
  return fb::CreateStepRecord(builder, record.serial, number_of(record.step), manifest, edges,
                              record.abandoned, dropped);
}

FlatOffset<fb::ChainPageRef> write_page_ref(FlatBuilder& builder, const ChainPageRef& ref) {
  return fb::CreateChainPageRef(builder, write_ref(builder, ref.page), ref.level, ref.bounds.first_serial,
                                ref.bounds.last_serial, number_of(ref.bounds.lowest_step),
                                number_of(ref.bounds.highest_step));
}

FlatOffset<fb::Retention> write_retention(FlatBuilder& builder, const Retention& retention) {
  const auto files = write_tables(builder, retention.files, [](FlatBuilder& to, const FileRetention& rule) {
    return fb::CreateFileRetention(to, to.CreateString(rule.glob), rule.keep_steps, rule.keep_every);
  });
  return fb::CreateRetention(builder, retention.keep_steps, retention.keep_anchors, retention.keep_every,
                             files);
}

Retention read_retention(FlatReader& reader, const fb::Retention& flat, bool has_milestones) {
  return {flat.keep_steps(), flat.keep_anchors(), flat.keep_every(),
          reader.tables(flat.files(), [&](const fb::FileRetention& rule) {
            return FileRetention{reader.text(rule.glob(), "glob"), rule.keep_steps(),
                                 has_milestones ? rule.keep_every() : 0};
          })};
}

FlatOffset<fb::Settings> write_settings(FlatBuilder& builder, const StoreSettings& settings) {
  const auto bucket = write_tables(builder, settings.bucket, [](FlatBuilder& to, const auto& option) {
    const auto name = to.CreateString(option.first);
    return fb::CreateBucketOption(to, name, to.CreateString(option.second));
  });
  const auto exclude = builder.CreateVectorOfStrings(settings.exclude);
  return fb::CreateSettings(builder, bucket, exclude, settings.anchor_every.has_value(),
                            settings.anchor_every.value_or(0), settings.plain_containers);
}

StoreSettings read_settings(FlatReader& reader, const fb::Settings& flat) {
  StoreSettings settings{.plain_containers = flat.plain_containers()};
  settings.bucket = reader.sorted_map(flat.bucket(), "setting", [&](const fb::BucketOption& option) {
    return std::pair(reader.text(option.name(), "name"), reader.text(option.value(), "value"));
  });
  if (flat.exclude() != nullptr) {
    if (flat.exclude()->size() > limits::kExclusions)
      fail(ErrorClass::limit, "it has more than {} exclusions", limits::kExclusions);
    reader.charge(std::uint64_t{4} * flat.exclude()->size());
    for (const flatbuffers::String* glob : *flat.exclude())
      settings.exclude.push_back(reader.text(glob, "glob"));
  }
  if (flat.has_anchor_every()) settings.anchor_every = flat.anchor_every();
  return settings;
}

StepRecord read_step_record(FlatReader& reader, const fb::StepRecord& flat, bool may_borrow) {
  const auto read_edge = [&](const fb::EdgeRecord& edge) {
    if (edge.base_serial() >= flat.serial()) {
      fail(ErrorClass::malformed, "step {} builds on a step that is not older", flat.step());
    }
    return EdgeRecord{edge.base_serial(), reader.ref(edge.root(), limits::kRootSize), edge.total_size(),
                      may_borrow ? edge.borrowed_size() : 0};
  };
  StepRecord record{FlatReader::number(flat.serial(), "serial"),
                    Step{FlatReader::number(flat.step(), "step")},
                    reader.ref(flat.manifest(), limits::kRootSize),
                    reader.tables(flat.edges(), read_edge),
                    flat.abandoned(),
                    reader.values<FileRange>(flat.dropped_files())};
  if (record.edges.empty()) fail(ErrorClass::malformed, "step {} has no anchor and no delta", flat.step());
  std::uint64_t next_file = 0;
  for (const FileRange& range : record.dropped_files) {
    if (range.count == 0 || range.first < next_file) {
      fail(ErrorClass::malformed, "the dropped files of step {} are empty or out of order", flat.step());
    }
    next_file = std::uint64_t{range.first} + range.count;
  }
  return record;
}

ChainPageRef read_page_ref(FlatReader& reader, const fb::ChainPageRef& flat) {
  if (flat.level() > limits::kChainPageLevel) {
    fail(ErrorClass::limit, "chain pages are nested more than {} deep", limits::kChainPageLevel);
  }
  if (flat.first_serial() > flat.last_serial() || flat.lowest_step() > flat.highest_step()) {
    fail(ErrorClass::malformed, "the bounds of a chain page are reversed");
  }
  return {reader.ref(flat.page(), limits::kPageSize),
          flat.level(),
          {flat.first_serial(), flat.last_serial(), Step{flat.lowest_step()}, Step{flat.highest_step()}}};
}

void check_record_order(const RecordList& records) {
  Serial last = 0;
  const auto follow = [&](Serial first_serial, Serial last_serial) {
    if (first_serial <= last)
      fail(ErrorClass::malformed, "serial {} is repeated or out of order", first_serial);
    last = last_serial;
  };
  for (const ChainPageRef& ref : records.pages) follow(ref.bounds.first_serial, ref.bounds.last_serial);
  std::optional<Step> last_live;
  for (const StepRecord& record : records.steps) {
    follow(record.serial, record.serial);
    if (record.abandoned) continue;
    if (last_live && record.step <= *last_live) {
      fail(ErrorClass::malformed, "step {} is repeated or out of order", number_of(record.step));
    }
    last_live = record.step;
  }
}

template <typename Flat>
RecordList read_records(FlatReader& reader, const Flat& flat, const features::Names& named) {
  const bool may_borrow = features::has(named, features::kOrigin);
  RecordList records{
      reader.tables(flat.pages(), [&](const fb::ChainPageRef& ref) { return read_page_ref(reader, ref); }),
      reader.tables(flat.steps(),
                    [&](const fb::StepRecord& step) { return read_step_record(reader, step, may_borrow); })};
  check_record_order(records);
  return records;
}

std::map<std::string, Serial> read_tags(FlatReader& reader, const fb::Chain& flat) {
  auto tags = reader.sorted_map(flat.tags(), "tag", [&](const fb::Tag& tag) {
    std::string name = reader.text(tag.name(), "name");
    if (!is_tag_name(name)) fail(ErrorClass::malformed, "the tag {} is invalid", quote(name));
    return std::pair(std::move(name), tag.serial());
  });
  if (tags.size() > limits::kTags) fail(ErrorClass::limit, "it has more than {} tags", limits::kTags);
  return tags;
}

std::vector<std::string> write_features_of(const Chain& chain) {
  std::vector<std::string> names = chain.write_features;
  for (const char* name : features::kAll) std::erase(names, name);
  const auto has_milestones = [](const FileRetention& rule) { return rule.keep_every != 0; };
  if (chain.retention && std::ranges::any_of(chain.retention->files, has_milestones))
    names.emplace_back(features::kFileMilestones);
  if (chain.settings != StoreSettings{}) names.emplace_back(features::kSettings);
  if (!chain.tags.empty()) names.emplace_back(features::kTags);
  if (chain.digest_scheme == DigestScheme::xxh3) names.emplace_back(features::kXxh3);
  if (chain.origin) names.emplace_back(features::kOrigin);
  return names;
}

void check_chain(const Chain& chain) {
  if (chain.records.steps.empty() || chain.records.steps.back().abandoned) {
    fail(ErrorClass::malformed, "it has no head");
  }
  if (chain.commits.empty() || chain.commits.size() > chain.generation) {
    fail(ErrorClass::malformed, "it lists {} commits at generation {}", chain.commits.size(),
         chain.generation);
  }
  if (chain.sweep_floor > chain.generation)
    fail(ErrorClass::malformed, "its sweep floor is above its generation");
}

}  // namespace

bool is_tag_name(std::string_view name) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  return !name.empty() && name.size() <= limits::kTagSize && name != "latest" &&
         kAllowed.find(name[0]) < kAllowed.find('0') &&
         name.find_first_not_of(kAllowed) == std::string_view::npos;
}

bool Chain::is_tagged(Serial serial) const {
  return std::ranges::any_of(tags, [&](const auto& tag) {
    return tag.second == serial || (tag.second > serial && tag.first == kHoldTag);
  });
}

std::uint64_t StepRecord::dropped_file_count() const {
  std::uint64_t count = 0;
  for (const FileRange& range : dropped_files) count += range.count;
  return count;
}

bool StepRecord::has_anchor() const { return std::ranges::any_of(edges, &EdgeRecord::is_anchor); }
bool StepRecord::borrows() const { return std::ranges::any_of(edges, &EdgeRecord::borrows); }

bool StepRecord::has_own_anchor() const { return std::ranges::any_of(edges, &EdgeRecord::is_own_anchor); }

RecordBounds RecordList::bounds() const {
  std::optional<RecordBounds> all;
  const auto add = [&](const RecordBounds& next) {
    all =
        !all ? next
             : RecordBounds{all->first_serial, next.last_serial, std::min(all->lowest_step, next.lowest_step),
                            std::max(all->highest_step, next.highest_step)};
  };
  for (const ChainPageRef& ref : pages) add(ref.bounds);
  for (const StepRecord& record : steps) add({record.serial, record.serial, record.step, record.step});
  return all.value_or(RecordBounds{});
}

Bytes encode_chain(const Chain& chain) {
  FlatBuilder builder;
  const auto features = write_features(builder, write_features_of(chain));
  const auto write_tag = [](FlatBuilder& to, const auto& tag) {
    return fb::CreateTag(to, to.CreateString(tag.first), tag.second);
  };
  const auto tags = chain.tags.empty() ? 0 : write_tables(builder, chain.tags, write_tag);
  const auto commits = write_structs<fb::Commit>(builder, chain.commits);
  const auto pages = write_tables(builder, chain.records.pages, write_page_ref);
  const auto steps = write_tables(builder, chain.records.steps, write_step_record);
  const auto retention =
      chain.retention ? write_retention(builder, *chain.retention) : FlatOffset<fb::Retention>();
  const auto settings = chain.settings == StoreSettings{} ? 0 : write_settings(builder, chain.settings);
  const auto origin = chain.origin ? write_origin(builder, *chain.origin) : 0;
  return finish_flat(
      {}, builder,
      fb::CreateChain(builder, {}, features, chain.epoch, chain.generation, commits, pages, steps,
                      chain.sweep_floor, chain.last_anchor_serial,
                      FlatStruct<fb::StepRange>(chain.pruned).get(), retention, tags, settings, origin));
}

Chain decode_chain(ByteView body) {
  FlatReader reader(body);
  const auto& flat = reader.root<fb::Chain>();
  reader.refuse_features(flat.read_features());
  Chain chain{.write_features = reader.features(flat.write_features()),
              .epoch = FlatReader::number(flat.epoch(), "epoch"),
              .generation = FlatReader::number(flat.generation(), "generation"),
              .commits = reader.values<Commit>(flat.commits()),
              .sweep_floor = flat.sweep_floor(),
              .last_anchor_serial = flat.last_anchor_serial()};
  reader.verify<fb::Chain>(chain.write_features);
  chain.records = read_records(reader, flat, chain.write_features);
  const auto names = [&](std::string_view feature) { return features::has(chain.write_features, feature); };
  if (names(features::kTags)) chain.tags = read_tags(reader, flat);
  if (names(features::kSettings) && flat.settings() != nullptr)
    chain.settings = read_settings(reader, reader.table(flat.settings(), "settings"));
  if (names(features::kOrigin) && flat.origin() != nullptr) chain.origin = reader.origin(flat.origin());
  if (flat.pruned() != nullptr) chain.pruned = std::bit_cast<StepRange>(*flat.pruned());
  if (flat.retention() != nullptr)
    chain.retention =
        read_retention(reader, reader.table(flat.retention(), "retention"), names(features::kFileMilestones));
  chain.digest_scheme = features::digest_scheme_in(chain.write_features);
  check_chain(chain);
  return chain;
}

Bytes encode_settings(const StoreSettings& settings) {
  FlatBuilder builder;
  return finish_flat({}, builder, write_settings(builder, settings));
}

StoreSettings decode_settings(ByteView bytes) {
  FlatReader reader(bytes);
  return read_settings(reader, reader.root<fb::Settings>());
}

Bytes encode_chain_page(const RecordList& records) {
  FlatBuilder builder;
  const auto pages = write_tables(builder, records.pages, write_page_ref);
  const auto steps = write_tables(builder, records.steps, write_step_record);
  return finish_flat(object_header(ObjectKind::chain_page), builder,
                     fb::CreateChainPage(builder, pages, steps));
}

RecordList decode_chain_page(ByteView object, const features::Names& named) {
  FlatReader reader(body_of(object, ObjectKind::chain_page));
  RecordList records = read_records(reader, reader.root<fb::ChainPage>(named), named);
  if (records.pages.empty() == records.steps.empty()) {
    fail(ErrorClass::malformed, "a chain page must hold either steps or pages");
  }
  return records;
}

void check_page_fits(const RecordList& records, const ChainPageRef& ref) {
  const bool level_fits =
      records.pages.empty()
          ? ref.level == 0
          : std::ranges::all_of(records.pages, [&](const auto& below) { return below.level < ref.level; });
  if (!level_fits || records.bounds() != ref.bounds) {
    fail(ErrorClass::malformed, "it does not have the level and bounds that the chain gives for it");
  }
}

}  // namespace pulsepack
