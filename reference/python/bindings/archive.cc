// Archiving checkpoints from disk, and looking after the archive.
#include "base/fail.h"
#include "base/runtime.h"
#include "pulsepack/advice.h"
#include "pulsepack/check_store.h"
#include "pulsepack/compare.h"
#include "pulsepack/prune.h"
#include "pulsepack/stats.h"
#include "pulsepack/tags.h"
#include "support.h"

namespace pulsepack::python {
namespace {

using KeyFile = std::optional<std::filesystem::path>;

nb::list archive_checkpoints(const std::string& store, const std::vector<std::filesystem::path>& paths,
                             std::optional<std::uint64_t> step, nb::handle settings, nb::handle reading,
                             nb::handle options) {
  Session session(options);
  PublisherOptions wanted = publisher_options_from(settings);
  wanted.step_pattern = field<std::string>(reading, "step_pattern");
  wanted.input.exclude = field<std::vector<std::string>>(reading, "exclude");
  wanted.input.opaque = field<std::vector<std::string>>(reading, "opaque");
  wanted.input.follow_links = field<bool>(reading, "follow_links");
  wanted.keep_sources = field<std::optional<std::uint64_t>>(reading, "keep_sources");
  if (const auto containers = field<std::optional<bool>>(reading, "containers"))
    wanted.containers = *containers ? Containers::on : Containers::off;
  const StepOptions placing{.step = step_from(step),
                            .rewind = field<bool>(reading, "rewind"),
                            .insert = step.has_value(),
                            .same_run = field<bool>(reading, "same_run")};
  std::vector<Published> steps;
  session.run([&] {
    Publisher publisher(session.open(store), wanted, session.runtime());
    publisher.publish_all(paths, placing, [&](const Published& published) { steps.push_back(published); });
    publisher.finish();
  });
  nb::list fields;
  for (const Published& published : steps) fields.append(published_fields(published));
  return fields;
}

using TaggedStep = std::optional<std::uint64_t>;

TaggedStep step_of(const Tag& tag) {
  return tag.is_dangling ? std::nullopt : TaggedStep(number_of(tag.step));
}

std::map<std::string, std::uint64_t> tags_of(const std::string& store, const KeyFile& trust,
                                             nb::handle options) {
  return on_store(store, options, [&](Store& opened, const Runtime& runtime) {
    std::map<std::string, std::uint64_t> steps;
    for (const Tag& tag : list_tags(opened, trust_from(trust))) {
      if (tag.is_dangling) {
        notify(runtime, NoticeKind::left_out, fmt::format("the tag {} names no step", tag.name),
               {{Advice::mend_tag, tag.name}});
      } else {
        steps[tag.name] = number_of(tag.step);
      }
    }
    return steps;
  });
}

// Without a step, it deletes the tag.
TaggedStep change_tag(const std::string& store, const std::string& name,
                      const std::optional<std::string>& step, const KeyFile& key, bool single_writer,
                      nb::handle options) {
  const WriterOptions writer{.key = key_from(key), .single_writer = single_writer};
  return step_of(on_store(store, options, [&](Store& opened, const Runtime& runtime) -> Tag {
    if (!step) return delete_tag(opened, name, writer, runtime);
    const SetTag tag = set_tag(opened, name, selector_from(step), writer, runtime);
    if (tag.previous) {
      notify(runtime, NoticeKind::changed,
             fmt::format("{} names step {}, and has left step {}", name, number_of(tag.step),
                         number_of(tag.previous->step)));
    }
    return static_cast<const Tag&>(tag);
  }));
}

nb::tuple compare_two(const std::string& store, const std::string& old_step,
                      const std::optional<std::string>& other, const std::string& new_step, bool count,
                      const KeyFile& trust, const KeyFile& other_trust, nb::handle options) {
  Session session(options);
  const CompareOptions wanted{trust_from(trust), count, trust_from(other_trust)};
  const StepComparison found = session.result_of([&] {
    const std::shared_ptr<Store> old_store = session.open(store);
    const std::shared_ptr<Store> new_store = other ? session.open(*other) : old_store;
    return compare_steps(*old_store, selector_from(old_step), *new_store, selector_from(new_step), wanted,
                         session.runtime());
  });
  const auto listed = [](const std::vector<Difference>& differences) {
    nb::list list;
    for (const auto& [kind, name, changed, elements] : differences)
      list.append(nb::make_tuple(name, std::string(name_of(kind)), changed, elements));
    return list;
  };
  return nb::make_tuple(listed(found.files), listed(found.tensors));
}

std::vector<std::uint64_t> prune_store(const std::string& store, nb::handle retention, const KeyFile& key,
                                       bool single_writer, nb::handle options) {
  Session session(options);
  const PruneOptions wanted{.writer = {.key = key_from(key), .single_writer = single_writer},
                            .retention = retention_from(retention)};
  std::vector<std::uint64_t> dropped;
  session.run([&] {
    const Pruned pruned = prune(*session.open(store), wanted, session.runtime());
    for (const Step step : pruned.dropped_steps) dropped.push_back(number_of(step));
    if (const std::string text = describe_deletions(pruned); !text.empty())
      notify(session.runtime(), NoticeKind::deleted, text);
  });
  return dropped;
}

nb::list usage_of(const std::string& store, const KeyFile& trust, nb::handle options) {
  Usage usage = on_store(store, options, [&](Store& opened, const Runtime& runtime) {
    return store_usage(opened, {.trust = trust_from(trust)}, runtime);
  });
  usage.parts.push_back(usage.total);
  nb::list parts;
  for (const Usage::Part& part : usage.parts)
    parts.append(nb::make_tuple(part.kind, part.raw_size, part.stored_size));
  return parts;
}

nb::list check_one(const std::string& store, nb::handle options) {
  nb::list fields;
  for (const StoreCheck& check : on_store(store, options, check_store))
    fields.append(nb::make_tuple(check.name, std::string(name_of(check.outcome)), check.detail,
                                 hint_pairs(check.hints)));
  return fields;
}

const Bindings kArchive([](nb::module_& module) {
  module.def("archive", archive_checkpoints);
  module.def("check_store", check_one);
  module.def("tags", tags_of);
  module.def("change_tag", change_tag);
  module.def("compare", compare_two);
  module.def("prune", prune_store);
  module.def("usage", usage_of);
});

}  // namespace
}  // namespace pulsepack::python
