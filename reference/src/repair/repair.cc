#include "pulsepack/repair.h"

#include <algorithm>
#include <set>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "chain/chain_writer.h"
#include "chain/stand_in.h"
#include "pulsepack/advice.h"
#include "pulsepack/restore.h"
#include "repair/mirror_repair.h"
#include "repair/recoder.h"

namespace pulsepack {
namespace {

// A private scratch folder for a step that is restored from a mirror.
class BorrowedStep {
 public:
  explicit BorrowedStep(const Runtime& runtime) : folder_(temporary_sibling(scratch_dir(runtime) / "step")) {
    make_directories(folder_);
    fs::permissions(folder_, fs::perms::owner_all);
  }
  BorrowedStep(const BorrowedStep&) = delete;
  ~BorrowedStep() { discard(folder_); }

  fs::path path() const { return folder_ / "step"; }

 private:
  fs::path folder_;
};

// Tries the least invasive remedy first: bytes from a mirror, then recoded bytes, and then a commit with a
// new edge.
class Repairer {
 public:
  Repairer(const Repository& repository, const RepairOptions& options, const Runtime& runtime)
      : repository_(repository),
        options_(options),
        runtime_(runtime),
        mirrors_(repository_, options, runtime),
        audit_(repository, {options.writer.trust, true}, runtime, [this](const NamedObject& object) {
          const std::optional<Bytes> bytes = mirrors_.find(object);
          if (bytes) put_back(object.key, *bytes, Remedy::mirror);
          return bytes.has_value();
        }) {}

  Repaired run() {
    if (mirrors_.put_back_chain()) remedies_[kChainKey] = Remedy::mirror;
    audit_.run();
    if (lacks_origin() || (!faults().empty() && audit_.has_stand_in())) mend_stand_in();
    if (!faults().empty()) rebuild_with(options_);
    while (!faults().empty() && borrow_lost_step()) {
    }
    Repaired repaired{.new_edges = new_edges_, .damage = audit_.report_with_kept_chains().damage};
    for (const auto& [key, remedy] : remedies_) {
      if (std::ranges::count(repaired.damage.faults, key, &Fault::object) == 0)
        repaired.mended.push_back({key, remedy});
    }
    return repaired;
  }

 private:
  const std::map<std::string, FaultLog::Entry>& faults() const { return audit_.faults().entries(); }

  bool lacks_origin() const {
    return std::ranges::any_of(faults(), [](const auto& fault) {
      return std::ranges::count(fault.second.error.hints(), Hint(Advice::give_origin)) != 0;
    });
  }

  // Takes its blocks again from the origin, from a local copy of that, or from another mirror's stand-in.
  void mend_stand_in() {
    OriginRoute route = repository_.origin_route();
    route.stores = options_.mirrors;
    for (const fs::path& checkpoint : options_.checkpoints)
      route.network.origins.push_back(fs::absolute(checkpoint));
    const ChainView view(repository_.with_origin_route(std::move(route)), audit_.view().object(),
                         std::nullopt);
    try {
      if (update_stand_in(view, readable_records(view).records, repository_, StandInCheck::bytes, runtime_)
              .objects == 0)
        return;
    } catch (const Error& error) {
      return fall_back(Supplier::store, error, runtime_, "no copy of the origin is stored");
    }
    const std::map<std::string, FaultLog::Entry> before = faults();
    audit_.run();
    for (const auto& [key, entry] : before) {
      if (!faults().contains(key)) remedies_[key] = Remedy::recoded;
    }
  }

  void rebuild_with(const RepairOptions& options) {
    Recoder recoder(audit_, options, runtime_);
    while (!faults().empty() && (recode(recoder) || replace_edges(recoder) || anchor_lost_step(recoder)))
      audit_again();
  }

  // A mirror that lacks an object may still have another path to its step, which then serves as a checkpoint.
  // True if that brought the step back.
  bool borrow_lost_step() {
    for (const AuditedStep& step : audit_.graph().steps) {
      const Digest manifest = step.record.manifest.sha256;
      if (!audit_.is_lost(step) || !step.facts || !borrowed_.insert(manifest).second) continue;
      for (const auto& mirror : options_.mirrors) {
        const BorrowedStep borrowed(runtime_);
        if (!restore_from(*mirror, step, borrowed.path())) continue;
        RepairOptions options = options_;
        options.checkpoints.push_back(borrowed.path());
        const Serial serial = step.record.serial;
        rebuild_with(options);
        const AuditedStep* after = audit_.graph().find(serial);
        return after != nullptr && !audit_.is_lost(*after);
      }
    }
    return false;
  }

  bool restore_from(Store& mirror, const AuditedStep& step, const fs::path& out) const {
    RestoreOptions options{.step = {.manifest = step.record.manifest.sha256}, .trust = options_.writer.trust};
    // XXH3 does not tell forged bytes from the step's, and this repair would sign them (FEA-22).
    if (!options.trust && step.facts.value().checkpoint_digest.scheme() == DigestScheme::xxh3)
      options.trust = audit_.view().identity().current_key();
    try {
      restore(mirror, out, options, runtime_);
      return true;
    } catch (const Error& error) {
      const ErrorClass kind = error.error_class();
      if (!can_replace(Supplier::store, error) && kind != ErrorClass::not_found &&
          kind != ErrorClass::pruned && kind != ErrorClass::untrusted)
        throw;
      if (kind == ErrorClass::untrusted) {
        notify(
            runtime_, NoticeKind::left_out,
            fmt::format("step {} is not taken from a mirror: {}", number_of(step.record.step), error.what()));
      }
      return false;
    }
  }

  void audit_again() {
    for (const auto& [key, entry] : faults()) remedies_.emplace(key, Remedy::commit);
    audit_.run();
  }

  void put_back(const std::string& key, ByteView bytes, Remedy remedy) {
    repository_.put(key, bytes);
    const std::scoped_lock lock(mutex_);
    remedies_[key] = remedy;
    put_keys_.insert(key);
  }

  bool are_right_bytes(const NamedObject& object, ByteView bytes) {
    if (bytes.size() != object.size) return false;
    if (!object.pack) return sha256(bytes) == object.sha256;
    return is_readable(
        [&] { check_pack_bytes(bytes, repository_.fetch_pack_index(*object.pack, object.edge_key)); });
  }

  void for_each_bad_edge(const std::function<void(const AuditedStep&, const EdgeRecord&)>& visit) const {
    for (const AuditedStep& step : audit_.graph().steps) {
      for (std::size_t i = 0; i < step.edges.size(); ++i) {
        if (step.edges[i] <= EdgeHealth::damaged) visit(step, step.record.edges[i]);
      }
    }
  }

  // recode(), replace_edges() and anchor_lost_step() return whether they changed anything.
  bool recode(Recoder& recoder) {
    const CandidateSink sink = [&](ByteView bytes) {
      for (const auto& [key, entry] : faults()) {
        if (entry.object && are_right_bytes(*entry.object, bytes)) put_back(key, bytes, Remedy::recoded);
      }
    };
    const std::size_t at_start = put_keys_.size();
    recoder.recode_pages(sink);
    for_each_bad_edge([&](const AuditedStep& step, const EdgeRecord& edge) {
      if (unmatched_.contains(edge.root.key) || !recoder.can_read(step.record.serial) ||
          !recoder.can_read(edge.base))
        return;
      const std::size_t before = put_keys_.size();
      recoder.recode_edge(step, edge, sink);
      if (put_keys_.size() == before) unmatched_.insert(edge.root.key);
    });
    return put_keys_.size() > at_start;
  }

  bool replace_edges(Recoder& recoder) {
    const StepGraph& graph = audit_.graph();
    bool has_changed = false;
    for_each_bad_edge([&](const AuditedStep& step, const EdgeRecord& edge) {
      // An edge whose base is lost is left in place, since a mirror may yet repair both.
      if (!recoder.can_read(step.record.serial) || !graph.has_path(edge.base) || !recoder.can_read(edge.base))
        return;
      if (commit_edge(recoder, step, edge.base, &edge)) has_changed = true;
    });
    return has_changed;
  }

  // Anchors only the oldest lost step, since that may make the later ones restorable too.
  bool anchor_lost_step(Recoder& recoder) {
    return std::ranges::any_of(audit_.graph().steps, [&](const AuditedStep& step) {
      return audit_.is_lost(step) && recoder.has_local_copy(step) &&
             commit_edge(recoder, step, kNoBase, nullptr);
    });
  }

  bool commit_edge(Recoder& recoder, const AuditedStep& step, Serial base, const EdgeRecord* replaced) {
    const Serial serial = step.record.serial;
    if (!tried_edges_.emplace(serial, base).second) return false;
    if (audit_.view().identity().current_key() && !options_.writer.key) {
      notify(runtime_, NoticeKind::left_out,
             fmt::format("step {} can be given a new {}, but that needs the store's key",
                         number_of(step.record.step), name_of(kind_of(EdgeRecord{base}))),
             {Advice::give_key, Advice::give_encoding});
      return false;
    }
    ChainWriter writer(repository_, options_.writer, runtime_);
    const ChainView view = writer.load();
    Attempt attempt(repository_, view.chain().generation, runtime_);
    const EdgeRecord edge = recoder.write_edge(step, base, attempt).record;
    const AuditedStep* base_step = audit_.graph().find(base);
    writer.commit(view, attempt, [&](const ChainView* current, ChainEdit& edit) {
      edit.add_edge(*current, base_step != nullptr ? &base_step->record : nullptr, step.record, edge,
                    replaced);
    });
    new_edges_.push_back(step.record.step);
    return true;
  }

  Repository repository_;
  const RepairOptions& options_;
  const Runtime& runtime_;
  MirrorRepair mirrors_;
  Audit audit_;
  std::mutex mutex_;
  std::map<std::string, Remedy> remedies_;
  std::vector<Step> new_edges_;
  // These sets only grow, so the repair ends even if the store loses what is written to it.
  std::set<std::string> put_keys_;
  std::set<Digest> borrowed_;
  std::set<std::string> unmatched_;  // edges whose recoded bytes were of no use
  std::set<std::pair<Serial, Serial>> tried_edges_;
};

}  // namespace

Repaired repair(Store& store, const RepairOptions& options, const Runtime& runtime) {
  return Repairer(Repository(store, runtime), options, runtime).run();
}

}  // namespace pulsepack
