#include "pipeline/pruned_files.h"

#include <set>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {

void require_kept(const Layout& layout, const StepRecord& record, const ItemSet& wanted, const Hints& hints) {
  constexpr std::size_t kMostNamed = 5;
  const ItemSet kept = kept_items(layout, record);
  std::set<std::uint32_t> lost;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] && !kept[i]) lost.insert(layout.items()[i].file);
  }
  if (lost.empty()) return;
  std::string names;
  std::size_t named = 0;
  for (auto file = lost.begin(); file != lost.end() && named < kMostNamed; ++file)
    names += (named++ == 0 ? "" : ", ") + quote(layout.files()[*file].path);
  if (named < lost.size()) names += fmt::format(" and {} more", lost.size() - named);
  fail(ErrorClass::pruned, hints, "{} {} pruned from step {}", names, lost.size() == 1 ? "was" : "were",
       number_of(record.step));
}

}  // namespace pulsepack
