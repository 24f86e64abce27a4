// The layout of a store's keys (spec/stores.md, spec/objects.md). No other file spells a folder or a suffix,
// apart from the names of PULSELoCo's objects inside its folders.
#pragma once

#include "format/chain.h"

namespace pulsepack {

inline const std::string kChainKey = "chain";
inline const std::string kMirrorSettingsKey = "mirror-settings";
inline const std::string kStandInKey = "origin-blocks";

inline const std::string kAnchorFolder = "anchors/";
inline const std::string kDeltaFolder = "deltas/";
inline const std::string kManifestFolder = "manifests/";
inline const std::string kPageFolder = "pages/";
inline const std::vector<std::string> kRunFolders = {kAnchorFolder, kDeltaFolder, kManifestFolder,
                                                     kPageFolder};
inline const std::string kProbeFolder = "probes/";
inline const std::string kRoundFolder = "rounds/";
inline const std::string kContributionFolder = "contributions/";
inline const std::string kSnapshotFolder = "snapshots/";

// `NAME` or `FOLDER/NAME`.
bool is_valid_key(std::string_view key);
// Objects outside the folders, such as the chain, change. No cache may answer for them.
bool is_mutable_key(std::string_view key);
// The root, a pack or an index of an anchor or a delta.
bool is_edge_key(std::string_view key);
// The generation in the key of a run's immutable object. Empty if it is no such key.
std::optional<std::uint64_t> generation_of_key(std::string_view key);

// What the key of an attempt's object says about it.
struct ObjectName {
  ObjectKind kind = ObjectKind::chain_page;
  std::optional<Step> step;
  ObjectKind edge = kind;  // for a pack or an index: whether it is an anchor's or a delta's
};

// FOLDER/GENERATION-ATTEMPT-NUMBER.stepN.SUFFIX, where the generation is the one that the attempt began at.
std::string attempt_key(std::uint64_t generation, const AttemptId& attempt, std::uint64_t number,
                        const ObjectName& name);
// The key for an index that is stored beside its pack.
std::string index_key_of(const std::string& pack_key);
// True for exactly the keys that attempts make, and for their temporary files in a directory store.
bool is_attempt_key(std::string_view key);
// What the keys of one attempt share.
std::string_view attempt_in_key(std::string_view key);
// Whether the key ends as those of this kind do.
bool has_suffix_of(ObjectKind kind, std::string_view key);
// A directory store writes an object under such a key first.
constexpr std::string_view kTemporaryKeySuffix = ".tmp";

// The empty objects that mark a first publish or a first copy as unfinished (spec/writing.md).
std::string pending_key(std::uint64_t generation, const AttemptId& attempt, std::uint64_t number);
inline const std::string kFirstCopyKey = kPageFolder + "00000000-copy.pending";
bool is_pending_mark(std::string_view key, std::uint64_t size);

// The spare of a chain, and its draft from before the commit (spec/mirrors.md).
std::string spare_key(const Chain& chain);
std::string draft_key(const Chain& chain);
bool is_spare_key(std::string_view key);
bool is_draft_key(std::string_view key);
// The generation of the chain in the spare or draft with this key.
std::uint64_t generation_of_spare(std::string_view key);

// The earlier chains that a mirror keeps, numbered from 1.
std::string kept_chain_key(std::uint64_t number);
bool is_kept_chain_key(std::string_view key);

}  // namespace pulsepack
