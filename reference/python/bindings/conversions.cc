#include <nanobind/stl/tuple.h>

#include <cstring>

#include "base/fail.h"
#include "base/text.h"
#include "device/cuda_device.h"
#include "support.h"

namespace pulsepack::python {
namespace {

// Python gets copies of the bytes, because it might keep them after the library has freed its buffer.
class PythonAccess : public TensorAccess {
 public:
  explicit PythonAccess(nb::handle access) : access_(access) {}

  void read(std::uint64_t offset, MutableByteView out) override {
    with_gil([&] {
      const auto bytes =
          nb::cast<nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>>(
              access_.attr("read")(offset, out.size()));
      if (bytes.size() != out.size()) fail(ErrorClass::usage, "a tensor changed its size while it was read");
      const GilReleased released;
      std::memcpy(out.data(), bytes.data(), out.size());
    });
  }

  void write(std::uint64_t offset, std::span<const std::uint32_t> positions, ByteView values) override {
    std::vector<std::uint32_t> own_positions(positions.begin(), positions.end());
    Bytes own_values(values.begin(), values.end());
    with_gil([&] {
      access_.attr("write")(offset, array_of(std::move(own_positions)), array_of(std::move(own_values)));
    });
  }

 private:
  nb::handle access_;
};

// A tensor of which only a range lies on an NVIDIA GPU, as a rank's shard does.
class PartlyOnCuda final : public PythonAccess {
 public:
  using Range = std::tuple<int, DeviceAddress, std::uint64_t, std::uint64_t>;

  PartlyOnCuda(nb::handle access, const Range& range)
      : PythonAccess(access), device_(cuda_device(std::get<0>(range))) {
    std::tie(std::ignore, address_, start_, end_) = range;
  }

  DeviceBytes on_device(std::uint64_t offset, std::uint64_t size) const override {
    if (offset < start_ || offset + size > end_) return {};
    return {&device_, address_ + (offset - start_)};
  }

 private:
  Device& device_;
  DeviceAddress address_ = 0;
  std::uint64_t start_ = 0;
  std::uint64_t end_ = 0;
};

std::shared_ptr<TensorAccess> access_of(nb::handle view, nb::handle access) {
  const auto range = field<std::optional<PartlyOnCuda::Range>>(view, "device_range");
  if (range) return std::make_shared<PartlyOnCuda>(access, *range);
  return std::make_shared<PythonAccess>(access);
}

}  // namespace

TensorViews views_from(nb::handle views) {
  TensorViews result;
  std::map<PyObject*, std::shared_ptr<TensorAccess>> accesses;
  for (const nb::handle view : views) {
    void* const data = PyLong_AsVoidPtr(view.attr("address").ptr());
    const nb::object access = view.attr("access");
    const auto ordinal = field<std::optional<int>>(view, "cuda_device");
    std::shared_ptr<TensorAccess>& shared = accesses[access.ptr()];
    if (!shared && !access.is_none()) shared = access_of(view, access);
    result.push_back({field<std::string>(view, "name"), field<std::string>(view, "dtype"),
                      field<std::vector<std::uint64_t>>(view, "shape"), data,
                      field<std::uint64_t>(view, "size"), field<bool>(view, "writable"), shared});
    if (ordinal) result.back() = on_cuda(*ordinal, std::move(result.back()));
  }
  return result;
}

Arrangement arrangement_from(nb::handle arrangement) {
  const auto contents = [&](const char* name) {
    std::map<std::string, Bytes> files;
    for (const auto& [path, bytes] : field<std::map<std::string, nb::bytes>>(arrangement, name)) {
      const auto* data = static_cast<const std::uint8_t*>(bytes.data());
      files[path].assign(data, data + bytes.size());
    }
    return files;
  };
  return {field<std::optional<std::filesystem::path>>(arrangement, "like"),
          field<bool>(arrangement, "cast_to_bf16"),
          field<std::vector<std::filesystem::path>>(arrangement, "file_sources"),
          contents("files"),
          contents("default_files"),
          field<std::set<std::string>>(arrangement, "keep_f32"),
          field<std::optional<std::string>>(arrangement, "weights_file").value_or(Arrangement().weights_file),
          field<std::optional<std::map<std::string, std::string>>>(arrangement, "tensor_files")};
}

PublisherOptions publisher_options_from(nb::handle settings) {
  PublisherOptions options;
  options.writer.key = key_from(field<std::optional<std::filesystem::path>>(settings, "key"));
  options.writer.single_writer = field<bool>(settings, "single_writer");
  options.encoding = encoding_from(field<std::string>(settings, "encoding"));
  if (const auto digest = field<std::optional<std::string>>(settings, "digest"))
    options.digest = digest_scheme_from(*digest);
  options.anchors_by_cost = nb::isinstance<nb::str>(settings.attr("anchor_every"));
  if (!options.anchors_by_cost)
    options.anchor_every = field<std::optional<std::uint64_t>>(settings, "anchor_every");
  options.include = field<std::vector<std::string>>(settings, "include");
  options.background_anchors = field<bool>(settings, "background_anchors");
  const nb::object prune = settings.attr("prune");
  options.prune = !prune.is(Py_False);
  if (options.prune && !prune.is(Py_True)) options.retention = retention_from(prune);
  if (const nb::object origin = settings.attr("origin"); !origin.is_none()) {
    const auto step = field<std::optional<std::string>>(origin, "step");
    options.origin = {field<std::string>(origin, "location"),
                      step ? std::optional(selector_from(step)) : std::nullopt,
                      key_from(field<std::optional<std::filesystem::path>>(origin, "key")),
                      field<bool>(origin, "unprotected"),
                      field<std::optional<std::filesystem::path>>(origin, "local_copy")};
  }
  return options;
}

std::shared_ptr<Store> Session::open_and_resolve(std::string& location) const {
  std::shared_ptr<Store> store = open(location);
  if (const auto directory = store->capabilities().directory) location = *directory;
  return store;
}

std::filesystem::path kept_path(nb::handle object, const char* name) {
  const auto path = field<std::optional<std::filesystem::path>>(object, name).value_or("");
  return path.empty() ? path : std::filesystem::absolute(path);
}

DigestScheme digest_scheme_from(const std::string& name) {
  for (const DigestScheme scheme : {DigestScheme::sha256, DigestScheme::xxh3}) {
    if (name == name_of(scheme)) return scheme;
  }
  fail(ErrorClass::usage, "the digest {} is not sha256 or xxh3", quote(name));
}

EncodingOptions encoding_from(const std::string& name) {
  if (name == "auto") return {Encoding::automatic};
  if (name == "fast") return {Encoding::fast};
  if (name == "residual") return {Encoding::residual};
  if (name == "overwrite") return {Encoding::overwrite};
  if (name == "dense") return {Encoding::dense};
  fail(ErrorClass::usage, "the encoding {} is not auto, fast, residual, overwrite or dense", quote(name));
}

std::optional<SigningKey> key_from(const std::optional<std::filesystem::path>& file) {
  return file ? std::optional(SigningKey::load(*file)) : std::nullopt;
}

std::optional<PublicKey> trust_from(const std::optional<std::filesystem::path>& file) {
  return file ? std::optional(load_public_key(*file)) : std::nullopt;
}

std::optional<Step> step_from(std::optional<std::uint64_t> step) {
  return step ? std::optional(Step{*step}) : std::nullopt;
}

StepSelector selector_from(const std::optional<std::string>& step) {
  return step ? parse_step_selector(*step) : StepSelector{};
}

Retention retention_from(nb::handle retention) {
  Retention result{field<std::uint64_t>(retention, "keep_steps"),
                   field<std::uint64_t>(retention, "keep_anchors"),
                   field<std::uint64_t>(retention, "keep_every")};
  result.drop_milestones = field<bool>(retention, "drop_milestones");
  const nb::object files = retention.attr("files");
  for (const nb::handle rule : files)
    result.files.push_back({field<std::string>(rule, "glob"), field<std::uint64_t>(rule, "keep_steps"),
                            field<std::uint64_t>(rule, "keep_every")});
  return result;
}

nb::object array_of(const void* data, std::size_t size, std::shared_ptr<void> owner) {
  using Owner = std::shared_ptr<void>;
  const nb::capsule capsule(new Owner(std::move(owner)),
                            [](void* copy) noexcept { delete static_cast<Owner*>(copy); });
  return nb::cast(nb::ndarray<nb::numpy, std::uint8_t>(const_cast<void*>(data), {size}, capsule));
}

nb::dict step_fields(Step step, const Digest& manifest, const Digests& digests) {
  return step_fields(step, manifest, CheckedDigests{digests.weights, digests.checkpoint});
}

nb::dict step_fields(Step step, const Digest& manifest, const CheckedDigests& digests) {
  const auto hex = [](const std::optional<ContentDigest>& digest) {
    return digest ? nb::cast(digest->hex()) : nb::none();
  };
  nb::dict fields;
  fields["step"] = number_of(step);
  fields["manifest"] = manifest.hex();
  fields["weights_digest"] = hex(digests.weights);
  fields["checkpoint_digest"] = hex(digests.checkpoint);
  return fields;
}

nb::object origin_fields(const std::optional<Origin>& origin) {
  if (!origin) return nb::none();
  nb::dict fields;
  fields["location"] = origin->location;
  if (origin->is_on_hub()) {
    fields["commit"] = origin->commit;
    return fields;
  }
  fields["run"] = origin->run.hex();
  fields["manifest"] = origin->manifest.hex();
  fields["step"] = number_of(origin->step);
  if (!origin->pin.empty()) fields["pin"] = origin->pin;
  return fields;
}

nb::dict published_fields(const Published& published) {
  nb::dict fields = step_fields(published.step, published.manifest, published.digests);
  fields["size"] = published.size;
  fields["was_there"] = published.was_there;
  fields["delta_size"] = published.delta_size;
  fields["anchor_size"] = published.anchor_size;
  fields["borrowed_size"] = published.borrowed_size;
  fields["compared_elements"] = published.compared_elements;
  fields["changed_elements"] = published.changed_elements;
  return fields;
}

}  // namespace pulsepack::python
