#include "pipeline/pruned_files.h"

#include <set>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {

void require_kept(const Layout& layout, const StepRecord& record, const ItemSet& wanted, const Hints& hints) {
  const ItemSet kept = kept_items(layout, record);
  std::set<std::uint32_t> lost;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] && !kept[i]) lost.insert(layout.items()[i].file);
  }
  if (lost.empty()) return;
  std::vector<std::string> paths;
  for (const std::uint32_t file : lost) paths.push_back(layout.files()[file].path);
  fail(ErrorClass::pruned, hints, "{} {} pruned from step {}", list_some(paths, 5),
       lost.size() == 1 ? "was" : "were", number_of(record.step));
}

}  // namespace pulsepack
