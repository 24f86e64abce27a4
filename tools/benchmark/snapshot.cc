#include "snapshot.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/local_checkpoint.h"
#include "format/spans.h"

namespace pulsepack::bench {
namespace {

// Pads each number with zeros, so that step-9 sorts before step-10.
std::string numeric_key(const fs::path& path) {
  constexpr std::size_t kDigits = 24;
  const std::string name = path.filename().string();
  std::string key;
  for (std::size_t at = 0; at < name.size();) {
    const std::size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    if (digits > 0) key.append(kDigits - std::min(digits, kDigits), '0');
    const std::size_t size = std::max<std::size_t>(digits, 1);
    key.append(name, at, size);
    at += size;
  }
  return key;
}

}  // namespace

Snapshot::Snapshot(Layout layout) : layout_(std::move(layout)), starts_{0} {
  for (std::uint64_t i = 0; i < layout_.block_count(); ++i)
    starts_.push_back(starts_.back() + layout_.place_of(i).size);
  bytes_.resize(starts_.back());
}

Snapshot Snapshot::load(const fs::path& path) {
  LocalCheckpoint checkpoint(path);
  Snapshot snapshot(checkpoint.layout());
  for (std::uint64_t i = 0; i < checkpoint.layout().block_count(); ++i) {
    const MutableByteView block = snapshot.block(i);
    std::memmove(block.data(), checkpoint.read(i, block).data(), block.size());
  }
  checkpoint.check_unchanged();
  return snapshot;
}

MutableByteView Snapshot::item(std::size_t index) {
  const Item& entry = layout_.items()[index];
  return bytes().subspan(starts_[entry.first_block], entry.size);
}

MutableByteView Snapshot::block(std::uint64_t index) {
  return bytes().subspan(starts_[index], starts_[index + 1] - starts_[index]);
}

Snapshot Snapshot::rearranged(const Layout& layout) {
  Snapshot result(layout);
  for (const Span& span : match_blocks(layout_, all_items(layout_), layout)) {
    for (std::uint64_t i = 0; i < span.count; ++i) {
      std::ranges::copy(block(span.base_first + i), result.block(span.first + i).begin());
    }
  }
  return result;
}

std::vector<fs::path> list_checkpoints(const fs::path& folder) {
  if (!fs::is_directory(folder)) fail(ErrorClass::not_found, "{} is not a folder", quote(folder.string()));
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (entry.is_directory() || entry.path().extension() == ".safetensors") paths.push_back(entry.path());
  }
  if (paths.size() < 2) {
    fail(ErrorClass::usage, "{} holds fewer than two checkpoints; give the folder that holds a run's steps",
         quote(folder.string()));
  }
  std::ranges::sort(paths, {}, numeric_key);
  return paths;
}

}  // namespace pulsepack::bench
