#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "chain/lost_chain.h"
#include "checkpoint/json_scan.h"
#include "checkpoint/safetensors.h"
#include "format/limits.h"
#include "pulsepack/digest.h"
#include "pulsepack/history.h"
#include "pulsepack/restore.h"
#include "pulsepack/rewind.h"
#include "support.h"
#include "tensors/arrange.h"

namespace pulsepack::python {
namespace {

using Path = std::filesystem::path;

std::string digest_of_views(nb::handle views, nb::handle arrangement, const std::string& scheme,
                            nb::handle options) {
  Session session(options);
  const TensorViews tensors = views_from(views);
  const Arrangement arranged = arrangement_from(arrangement);
  return session
      .result_of(
          [&] { return digest_tensors(tensors, arranged, session.runtime(), digest_scheme_from(scheme)); })
      .weights.hex();
}

std::string digest_of_path(const Path& checkpoint, const std::string& scheme, nb::handle options) {
  Session session(options);
  const Digests digests = session.result_of(
      [&] { return digest_checkpoint(checkpoint, {}, session.runtime(), digest_scheme_from(scheme)); });
  if (!covers_tensors(digests)) {
    fail(
        ErrorClass::usage,
        "the checkpoint has no tensors in safetensors files, so its weights digest says nothing; the command "
        "`pulsepack digest` prints its checkpoint digest");
  }
  return digests.weights.hex();
}

nb::bytes diff_views(nb::handle old_views, nb::handle new_views, nb::handle arrangement,
                     const std::string& encoding, const std::optional<Path>& key, nb::handle options) {
  Session session(options);
  const TensorViews old_tensors = views_from(old_views);
  const TensorViews new_tensors = views_from(new_views);
  const Arrangement arranged = arrangement_from(arrangement);
  Bytes delta;
  session.run([&] {
    diff_tensors(
        old_tensors, new_tensors, [&](ByteView bytes) { append(delta, bytes); },
        {.encoding = encoding_from(encoding), .key = key_from(key)}, arranged, session.runtime());
  });
  return nb::bytes(delta.data(), delta.size());
}

std::string patch_views(nb::handle views,
                        const nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig>& delta,
                        const std::optional<Path>& trust, nb::handle options) {
  Session session(options);
  const TensorViews tensors = views_from(views);
  ByteReader rest({delta.data(), delta.size()});
  const auto source = [&](MutableByteView out) {
    const ByteView part = rest.take(std::min(out.size(), rest.rest().size()));
    std::ranges::copy(part, out.begin());
    return part.size();
  };
  return session
      .result_of([&] { return patch_tensors(tensors, source, trust_from(trust), session.runtime()); })
      .hex();
}

nb::dict restore_step(const std::string& store, const Path& out, const std::optional<std::string>& step,
                      const std::optional<Path>& trust, const std::optional<Path>& base,
                      const std::vector<std::string>& tensors, const std::vector<std::string>& exclude,
                      const std::vector<std::string>& include, nb::handle options) {
  Session session(options);
  const RestoreOptions wanted{
      selector_from(step), trust_from(trust), Verification::digest, base, tensors, exclude, false, include};
  const Restored restored =
      session.result_of([&] { return restore(*session.open(store), out, wanted, session.runtime()); });
  return step_fields(restored.step, restored.manifest, restored.digests);
}

nb::dict rewind_store(const std::string& store, const std::string& step, const std::optional<Path>& key,
                      bool single_writer, nb::handle options) {
  Session session(options);
  const WriterOptions writer{.key = key_from(key), .single_writer = single_writer};
  const Rewound rewound = session.result_of(
      [&] { return rewind(*session.open(store), selector_from(step), writer, session.runtime()); });
  return step_fields(rewound.step, rewound.manifest, rewound.digests);
}

bool is_between_pruned(const std::string& store, std::uint64_t step, const std::optional<Path>& trust,
                       nb::handle options) {
  const History history = on_store(store, options, [&](Store& opened, const Runtime& runtime) {
    return read_history(opened, {trust_from(trust), 1}, runtime);
  });
  return history.pruned && history.pruned->first <= Step{step} && Step{step} <= history.pruned->second;
}

nb::list kept_steps(const std::string& store, const std::optional<Path>& trust, std::uint64_t last,
                    nb::handle options) {
  Session session(options);
  const History history = session.result_of([&] {
    return read_history(*session.open(store), {trust_from(trust), last}, session.runtime());
  });
  nb::list steps;
  for (const KeptStep& step : history.steps) {
    std::map<std::uint64_t, std::uint64_t> deltas;
    for (const KeptDelta& delta : step.deltas) deltas[number_of(delta.base)] = delta.size;
    nb::dict fields = step_fields(step.step, step.manifest, step.digests);
    fields["size"] = step.size;
    fields["published_at"] = step.published_at;
    fields["metadata"] = step.metadata;
    fields["abandoned"] = step.abandoned;
    fields["anchor_size"] = step.anchor_size;
    fields["borrowed_size"] = step.borrowed_size;
    fields["tags"] = nb::tuple(nb::cast(step.tags));
    fields["only_in_mirror"] = step.only_in_mirror;
    fields["in_doubt"] = step.in_doubt;
    fields["is_final"] = step.is_final;
    fields["delta_sizes"] = deltas;
    steps.append(fields);
  }
  return steps;
}

std::map<std::string, std::string> shard_of_each_tensor(const nb::bytes& index) {
  std::map<std::string, std::string> shards;
  const auto take = [&](std::string_view tensor, std::string_view shard) {
    shards[std::string(tensor)] = shard;
  };
  try {
    if (!read_shard_index({static_cast<const std::uint8_t*>(index.data()), index.size()}, take))
      fail(ErrorClass::bad_checkpoint, "it has no weight_map object");
  } catch (const Error& error) {
    fail_because(error.with_class(ErrorClass::usage), {}, "cannot use the shard index: {}", error.what());
  }
  return shards;
}

std::string generate_key(const Path& name) {
  const SigningKey key = SigningKey::generate();
  key.save(name);
  return key.public_key().hex();
}

const Bindings kFunctions([](nb::module_& module) {
  module.def("digest", digest_of_views);
  module.def("digest_path", digest_of_path);
  module.def("diff", diff_views);
  module.def("patch", patch_views);
  module.def("restore", restore_step);
  module.def("rewind", rewind_store);
  module.def("log", kept_steps);
  module.def("is_between_pruned", is_between_pruned);
  module.def("check_no_chain_was_lost", [](const std::string& store, nb::handle options) {
    Session session(options);
    session.run([&] {
      check_no_chain_was_lost(Repository(session.open(store), session.runtime()),
                              [](const Manifest&) { return false; });
    });
  });
  module.def("keygen", generate_key);
  module.def("read_shard_index", shard_of_each_tensor);
  module.def("tensors_of_base", [](const Path& base) {
    const GilReleased released;
    return tensors_of_base(base);
  });
  module.def("tensors_in_file", [](const Path& path) {
    nb::dict tensors;
    for (const TensorEntry& tensor : read_safetensors_header(path))
      tensors[nb::cast(tensor.name)] = nb::make_tuple(tensor.dtype, nb::tuple(nb::cast(tensor.shape)));
    return tensors;
  });
  module.attr("BLOCK_SIZE") = kBlockSize;
  module.attr("MAX_TRAINERS") = limits::kTrainers;
});

}  // namespace
}  // namespace pulsepack::python
