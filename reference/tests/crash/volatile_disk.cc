#include "crash/volatile_disk.h"

namespace pulsepack::test {
namespace {

fs::path link_to_descriptor(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

}  // namespace

fs::path path_of_descriptor(int descriptor) { return fs::read_symlink(link_to_descriptor(descriptor)); }

fs::path VolatileDisk::Node::path() const { return link_to_descriptor(file.descriptor()); }

VolatileDisk::VolatileDisk(fs::path root) : root_(std::move(root)) {
  sync(nodes_.at(track(root_)));
  for (const auto& entry : fs::recursive_directory_iterator(root_)) sync(nodes_.at(track(entry)));
}

VolatileDisk::Inode VolatileDisk::track(const fs::path& path) {
  const Inode inode = status_of(path).value().inode;
  if (!nodes_.contains(inode)) nodes_.emplace(inode, Node{File::open(path)});
  return inode;
}

VolatileDisk::Entries VolatileDisk::entries_now(const Node& directory) {
  Entries entries;
  for (const auto& entry : fs::directory_iterator(directory.path()))
    entries[entry.path().filename()] = track(entry);
  return entries;
}

void VolatileDisk::sync(Node& node) {
  if (node.file.status().is_regular) {
    node.durable_bytes = read_file(node.path(), kGiB);
  } else {
    node.durable_entries = entries_now(node);
  }
}

void VolatileDisk::observe(const SystemCall& call) {
  if (call.name == "fsync") sync(nodes_.at(track(link_to_descriptor(call.descriptor))));
  if (call.name != "rename") return;
  const auto name_of = [&](const fs::path& path) {
    return EntryName(track(path.parent_path()), path.filename());
  };
  if (name_of(call.path).first != name_of(call.new_path).first)
    moved_to_[name_of(call.path)] = name_of(call.new_path);
}

Bytes VolatileDisk::surviving_bytes(const Node& node, Outcome& outcome) {
  constexpr std::size_t kPageSize = 4096;
  const Bytes now = read_file(node.path(), kGiB);
  Bytes bytes = node.durable_bytes;
  if (outcome.page_survives(random_)) bytes.resize(now.size());
  const std::size_t size = std::min(bytes.size(), now.size());
  for (std::size_t offset = 0; offset < size; offset += kPageSize) {
    if (outcome.page_survives(random_))
      std::memcpy(&bytes[offset], &now[offset], std::min(kPageSize, size - offset));
  }
  return bytes;
}

// NOLINTNEXTLINE(misc-no-recursion)
void VolatileDisk::add_survivors(Inode directory, const std::string& prefix, Outcome& outcome) {
  const Entries now = entries_now(nodes_.at(directory));
  const Entries& durable = nodes_.at(directory).durable_entries;
  Entries all = now;
  all.insert(durable.begin(), durable.end());
  for (const auto& [name, unused] : all) {
    EntryName fate(directory, name);
    if (moved_to_.contains(fate)) fate = moved_to_.at(fate);
    const Entries& left =
        outcome.decided.emplace(fate, outcome.entry_survives(random_)).first->second ? now : durable;
    if (!left.contains(name)) continue;
    const Node& node = nodes_.at(left.at(name));
    if (node.file.status().is_regular) {
      outcome.tree[prefix + name] = surviving_bytes(node, outcome);
    } else {
      outcome.tree[prefix + name + '/'] = {};
      add_survivors(left.at(name), prefix + name + '/', outcome);
    }
  }
}

Tree VolatileDisk::cut_with(double share_of_pages, double share_of_entries) {
  Outcome outcome{std::bernoulli_distribution(share_of_pages), std::bernoulli_distribution(share_of_entries)};
  add_survivors(track(root_), "", outcome);
  return std::move(outcome.tree);
}

std::set<Tree> VolatileDisk::cut() {
  return {synced_tree(), cut_with(0, 1), cut_with(1, 0), cut_with(0.5, 0.5)};
}

}  // namespace pulsepack::test
