// Archiving checkpoints from disk, and looking after the archive.
#include "base/runtime.h"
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

std::map<std::string, std::uint64_t> tags_of(const std::string& store, const KeyFile& trust,
                                             nb::handle options) {
  Session session(options);
  std::map<std::string, std::uint64_t> steps;
  session.run([&] {
    for (const Tag& tag : list_tags(*session.open(store), trust_from(trust)))
      steps[tag.name] = number_of(tag.step);
  });
  return steps;
}

// Without a step, it deletes the tag.
std::uint64_t change_tag(const std::string& store, const std::string& name,
                         const std::optional<std::string>& step, const KeyFile& key, bool single_writer,
                         nb::handle options) {
  Session session(options);
  const WriterOptions writer{.key = key_from(key), .single_writer = single_writer};
  SetTag tag;
  session.run([&] {
    const std::shared_ptr<Store> opened = session.open(store);
    tag = step ? set_tag(*opened, name, selector_from(step), writer, session.runtime())
               : SetTag{delete_tag(*opened, name, writer, session.runtime()), std::nullopt};
    if (tag.previous) {
      notify(session.runtime(), NoticeKind::changed,
             name + " names step " + std::to_string(number_of(tag.step)) + ", and has left step " +
                 std::to_string(number_of(tag.previous->step)));
    }
  });
  return number_of(tag.step);
}

nb::tuple compare_two(const std::string& store, const std::string& old_step, const std::string& new_step,
                      bool count, const KeyFile& trust, nb::handle options) {
  Session session(options);
  StepComparison found;
  session.run([&] {
    found = compare_steps(*session.open(store), selector_from(old_step), selector_from(new_step),
                          {trust_from(trust), count}, session.runtime());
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
  Session session(options);
  Usage usage;
  session.run(
      [&] { usage = store_usage(*session.open(store), {.trust = trust_from(trust)}, session.runtime()); });
  usage.parts.push_back(usage.total);
  nb::list parts;
  for (const Usage::Part& part : usage.parts)
    parts.append(nb::make_tuple(part.kind, part.raw_size, part.stored_size));
  return parts;
}

nb::list check_one(const std::string& store, nb::handle options) {
  Session session(options);
  std::vector<StoreCheck> checks;
  session.run([&] { checks = check_store(*session.open(store), session.runtime()); });
  nb::list fields;
  for (const StoreCheck& check : checks)
    fields.append(
        nb::make_tuple(check.name, static_cast<int>(check.outcome), check.detail, hint_pairs(check.hints)));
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
