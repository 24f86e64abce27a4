#include "pulsepack/follower.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>

#include "base/bytes.h"
#include "pull/follow_retries.h"
#include "pulsepack/mirror.h"
#include "pulsepack/step_reader.h"
#include "repository/range_cache.h"
#include "support.h"

namespace pulsepack::python {
namespace {

nb::object info_fields(const std::optional<StepInfo>& info) {
  if (!info) return nb::none();
  nb::dict fields = step_fields(info->step, info->manifest, info->digests);
  fields["metadata"] = info->metadata;
  return fields;
}

using OptionalPath = std::optional<std::filesystem::path>;

// Steps of one run share their anchor and most of their deltas.
RangeCache& step_reader_cache() {
  struct Cache : RangeCache {
    Cache() : RangeCache(256 * kMiB) {}
  };
  static const auto& each_process = *new PerProcess<Cache>;
  return *each_process;
}

// What a follower shares with the steps that it opens.
struct Connection {
  std::shared_ptr<Store> open() { return session.open_and_resolve(location); }

  Runtime runtime() const {
    Runtime own = session.runtime();
    if (is_cached) own.range_cache = &step_reader_cache();
    return own;
  }

  void run(const std::function<void()>& work) {
    try {
      session.run(work);
    } catch (const Error&) {
      if (is_cached) step_reader_cache().clear();
      throw;
    }
  }

  Session session;
  std::string location;
  bool is_cached = false;
};

struct BoundUpdate {
  std::unique_ptr<FollowerUpdate> update;
  std::shared_ptr<Connection> connection;
};

std::unique_ptr<BoundUpdate> bound_update(std::unique_ptr<FollowerUpdate> update,
                                          std::shared_ptr<Connection> connection) {
  return update ? std::make_unique<BoundUpdate>(BoundUpdate{std::move(update), std::move(connection)})
                : nullptr;
}

nb::object patch_fields(BoundUpdate& self, std::size_t tensor, bool whole) {
  std::optional<TensorPatch> patch;
  {
    const GilReleased released;
    patch = whole ? self.update->whole(tensor) : self.update->patch(tensor);
  }
  self.connection->session.log_notices();
  if (!patch) return nb::none();
  return nb::make_tuple(patch->name, patch->dtype, patch->shape, array_of(std::move(patch->indices)),
                        array_of(std::move(patch->values)));
}

void commit_update(BoundUpdate& self, bool check) {
  const GilReleased released;
  self.update->commit(check ? CommitCheck::checksums : CommitCheck::none);
}

// A Follower, a Mirror or a StepReader.
template <typename Reader>
class Bound {
 public:
  using Maker = std::function<Reader(std::shared_ptr<Store>, Runtime)>;

  Bound(std::string store, nb::handle options, const Maker& make)
      : connection_(new Connection{Session(options), std::move(store), std::is_same_v<Reader, StepReader>}) {
    connection_->run([&] { reader_.emplace(make(connection_->open(), connection_->runtime())); });
  }
  Bound(std::shared_ptr<Connection> connection, Reader reader)
      : connection_(std::move(connection)), reader_(std::move(reader)) {}

  template <typename Work>
  auto run(const Work& work) {
    if (connection_->session.renew()) reader().resume(connection_->open(), connection_->runtime());
    std::optional<decltype(work(reader()))> result;
    connection_->run([&] { result.emplace(work(reader())); });
    return std::move(result).value();
  }

  const std::shared_ptr<Connection>& connection() const { return connection_; }
  Reader& reader() { return reader_.value(); }
  nb::dict take_costs() { return connection_->session.take_costs(); }

 private:
  std::shared_ptr<Connection> connection_;
  std::optional<Reader> reader_;
};

template <typename Reader>
nb::class_<Bound<Reader>> bind_follower(nb::module_& module, const char* name) {
  const auto poll = [](Bound<Reader>& self, const std::string& step) -> nb::object {
    const std::optional<Head> head =
        self.run([&](Reader& reader) { return reader.poll(selector_from(step)); });
    if (!head) return nb::none();
    return nb::make_tuple(number_of(head->step), head->manifest.hex());
  };
  const auto open = [](Bound<Reader>& self, const std::string& step) {
    return Bound<StepReader>(self.connection(),
                             self.run([&](Reader& reader) { return reader.open(selector_from(step)); }));
  };
  return nb::class_<Bound<Reader>>(module, name)
      .def("held", [](Bound<Reader>& self) { return info_fields(self.reader().held()); })
      .def("poll", poll)
      .def("open", open)
      .def("log_notices", [](Bound<Reader>& self) { self.connection()->session.log_notices(); })
      .def("take_costs", &Bound<Reader>::take_costs);
}

Verification verification_of(bool checks_digest) {
  return checks_digest ? Verification::digest : Verification::checksum;
}

void make_follower(Bound<Follower>* self, const std::string& store, const OptionalPath& trust, bool partial,
                   bool checks_digest, nb::handle options) {
  const FollowerOptions settings{trust_from(trust), verification_of(checks_digest), partial};
  new (self) Bound<Follower>(store, options, [&](std::shared_ptr<Store> opened, Runtime runtime) {
    return Follower(std::move(opened), settings, std::move(runtime));
  });
}

nb::list load_step(Bound<Follower>& self, const std::optional<std::string>& step) {
  nb::list tensors;
  for (const TensorView& view :
       self.run([&](Follower& follower) { return follower.load(selector_from(step)); }))
    tensors.append(
        nb::make_tuple(view.name, view.dtype, view.shape, array_of(view.data, view.size, view.owner)));
  return tensors;
}

std::unique_ptr<BoundUpdate> prepare_views(Bound<Follower>& self, nb::handle views,
                                           const std::optional<std::string>& step) {
  const TensorViews tensors = views_from(views);
  const auto prepare = [&](Follower& follower) { return follower.prepare(tensors, selector_from(step)); };
  return bound_update(self.run(prepare), self.connection());
}

void make_mirror(Bound<Mirror>* self, const std::string& store, const std::filesystem::path& directory,
                 const OptionalPath& trust, const OptionalPath& base, bool checks_digest, bool in_memory,
                 bool start_over, nb::handle options) {
  const PullerOptions settings{trust_from(trust), verification_of(checks_digest), base, {}, start_over};
  const Mirror::Keeping keeping = in_memory ? Mirror::Keeping::memory : Mirror::Keeping::files;
  new (self) Bound<Mirror>(store, options, [&](std::shared_ptr<Store> opened, Runtime runtime) {
    return Mirror(std::move(opened), directory, settings, std::move(runtime), keeping);
  });
}

void check_chain(Bound<Mirror>& self) {
  self.run([](Mirror& mirror) {
    mirror.check_chain();
    return true;
  });
}

std::unique_ptr<BoundUpdate> prepare_mirror(Bound<Mirror>& self, const std::optional<std::string>& step) {
  const auto prepare = [&](Mirror& mirror) { return mirror.prepare(selector_from(step)); };
  return bound_update(self.run(prepare), self.connection());
}

void make_step_reader(Bound<StepReader>* self, const std::string& store,
                      const std::optional<std::string>& step, const OptionalPath& trust, nb::handle options) {
  const StepSelector selector = selector_from(step);
  const std::optional<PublicKey> key = trust_from(trust);
  new (self) Bound<StepReader>(store, options, [&](std::shared_ptr<Store> opened, Runtime runtime) {
    return StepReader(std::move(opened), selector, key, std::move(runtime));
  });
}

nb::list stored_tensors(Bound<StepReader>& self) {
  nb::list tensors;
  for (const StoredTensor& tensor : self.reader().tensors())
    tensors.append(nb::make_tuple(tensor.name, tensor.file, tensor.dtype, tensor.shape, tensor.size));
  return tensors;
}

std::map<std::string, std::uint64_t> kept_files(Bound<StepReader>& self) {
  std::map<std::string, std::uint64_t> sizes;
  for (const StoredFile& file : self.reader().files()) {
    if (!file.is_pruned) sizes[file.path] = file.size;
  }
  return sizes;
}

std::optional<std::string> note_failure(FollowRetries& retries, int code, const std::string& message,
                                        const std::string& object) {
  return retries.failed(Error(static_cast<ErrorClass>(code), message, object));
}

nb::object read_stored_tensor(Bound<StepReader>& self, const std::string& name) {
  const TensorView view = self.run([&](StepReader& reader) { return reader.read_tensor(name); });
  return array_of(view.data, view.size, view.owner);
}

using RangeToFill =
    std::tuple<std::string, std::uint64_t, nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig>>;

nb::bytes read_stored_ranges(Bound<StepReader>& self, const std::vector<RangeToFill>& wanted) {
  std::vector<TensorRange> ranges;
  ranges.reserve(wanted.size());
  for (const auto& [name, offset, out] : wanted) ranges.push_back({name, offset, {out.data(), out.size()}});
  const Bytes receipt = self.run([&](StepReader& reader) { return reader.read_ranges(ranges); });
  return nb::bytes(receipt.data(), receipt.size());
}

void check_receipts(Bound<StepReader>& self, const std::vector<nb::bytes>& given) {
  std::vector<Bytes> receipts;
  for (const nb::bytes& receipt : given)
    append(receipts.emplace_back(), bytes_of({receipt.c_str(), receipt.size()}));
  self.reader().check_receipts(receipts);
}

nb::bytes read_stored_file(Bound<StepReader>& self, const std::string& path) {
  const Bytes bytes = self.run([&](StepReader& reader) { return reader.read_file(path); });
  return nb::bytes(bytes.data(), bytes.size());
}

const Bindings kFollower([](nb::module_& module) {
  nb::class_<BoundUpdate>(module, "Update")
      .def("step", [](const BoundUpdate& self) { return info_fields(self.update->step()); })
      .def("tensor_count", [](const BoundUpdate& self) { return self.update->tensor_count(); })
      .def("describe",
           [](const BoundUpdate& self, std::size_t tensor) {
             const TensorPatch described = self.update->describe(tensor);
             return nb::make_tuple(described.name, described.dtype, described.shape);
           })
      .def("patch", patch_fields)
      .def("commit", commit_update);
  bind_follower<Follower>(module, "Follower")
      .def("__init__", make_follower)
      .def("load", load_step)
      .def("prepare", prepare_views)
      .def("leave_out", [](Bound<Follower>& self, std::set<std::string> names) {
        self.reader().leave_out(std::move(names));
      });
  bind_follower<Mirror>(module, "Mirror")
      .def("__init__", make_mirror)
      .def("prepare", prepare_mirror)
      .def("check_chain", check_chain);
  nb::class_<Bound<StepReader>>(module, "StepReader")
      .def("__init__", make_step_reader)
      .def("step", [](Bound<StepReader>& self) { return info_fields(self.reader().step()); })
      .def("tensors", stored_tensors)
      .def("files", kept_files)
      .def("read_tensor", read_stored_tensor)
      .def("read_ranges", read_stored_ranges)
      .def("check_receipts", check_receipts)
      .def("take_costs", &Bound<StepReader>::take_costs)
      .def("read_file", read_stored_file);
  nb::class_<FollowRetries>(module, "Retries")
      .def("__init__", [](FollowRetries* self,
                          double interval) { new (self) FollowRetries(FollowRetries::Seconds(interval)); })
      .def("succeeded", &FollowRetries::succeeded)
      .def("failed", note_failure)
      .def("pause", [](const FollowRetries& retries) { return retries.pause().count(); });
});

}  // namespace
}  // namespace pulsepack::python
