#include "tensors/names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {
namespace {

std::string name_with_path(const Layout& layout, const TensorEntry& tensor) {
  return layout.files()[tensor.file].path + ':' + tensor.name;
}

[[noreturn]] void fail_unfit(const std::string& cause) {
  throw Error(ErrorClass::wrong_base, cause).with_origin(ErrorOrigin::tensors);
}

}  // namespace

std::string describe_type(const std::string& dtype, const std::vector<std::uint64_t>& shape) {
  return fmt::format("{} [{}]", escape(dtype), fmt::join(shape, ", "));
}

void check_views(const TensorViews& views) {
  std::set<std::string_view> names;
  for (const TensorView& view : views) {
    if (!names.insert(view.name).second)
      fail(ErrorClass::usage, "tensor {} is given twice", quote(view.name));
    if (view.size != 0 && view.data == nullptr && !view.access)
      fail(ErrorClass::usage, "tensor {} has no data", quote(view.name));
    try {
      check_tensor({.name = view.name, .dtype = view.dtype, .shape = view.shape, .size = view.size});
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::malformed) throw;
      throw error.with_class(ErrorClass::usage);
    }
  }
}

TieKey tie_key(const TensorView& view) {
  // Empty tensors may share an address by chance.
  const void* memory = view.access && !view.access->is_contiguous() ? view.access.get() : view.data;
  return {view.size == 0 ? &view : memory, view.dtype, view.shape};
}

std::string memory_name(const Layout& layout, std::size_t tensor) {
  const std::vector<TensorEntry>& tensors = layout.tensors();
  const std::string& name = tensors[tensor].name;
  const bool repeated = (tensor > 0 && tensors[tensor - 1].name == name) ||
                        (tensor + 1 < tensors.size() && tensors[tensor + 1].name == name);
  return repeated ? name_with_path(layout, tensors[tensor]) : name;
}

NameMatch match_names(const Layout& layout, const TensorViews& views) {
  check_views(views);
  std::map<std::string_view, const TensorView*> given;
  for (const TensorView& view : views) given.emplace(view.name, &view);
  NameMatch match;
  std::set<TieKey> placed;
  for (const TensorEntry& entry : layout.tensors()) {
    auto node = given.extract(memory_name(layout, match.views.size()));
    if (!node) node = given.extract(name_with_path(layout, entry));
    match.views.push_back(node ? node.mapped() : nullptr);
    if (node) placed.insert(tie_key(*node.mapped()));
  }
  for (const TensorView& view : views) {
    if (given.contains(view.name) && !placed.contains(tie_key(view))) match.unplaced.push_back(&view);
  }
  return match;
}

TensorViews fit_views(const Layout& layout, const TensorViews& views, std::string_view layout_name,
                      const AllowedGaps& gaps) {
  const NameMatch match = match_names(layout, views);
  const bool none_match = std::ranges::count(match.views, nullptr) == std::ssize(match.views);
  const bool partial = gaps.partial && !none_match;
  if (!match.unplaced.empty() && !partial)
    fail_unfit(fmt::format("{} has no tensor {}", layout_name, quote(match.unplaced.front()->name)));
  TensorViews fitted(match.views.size());
  for (std::size_t i = 0; i < fitted.size(); ++i) {
    const TensorEntry& tensor = layout.tensors()[i];
    const TensorView* view = match.views[i];
    if (view == nullptr) {
      if (partial || gaps.left_out.contains(memory_name(layout, i))) continue;
      fail_unfit(fmt::format("{} has the tensor {}, which was not given", layout_name,
                             quote(memory_name(layout, i))));
    }
    if (view->dtype != tensor.dtype || view->shape != tensor.shape || view->size != tensor.size) {
      fail_unfit(fmt::format("tensor {} is {}, but {} has it as {}", quote(view->name),
                             describe_type(view->dtype, view->shape), layout_name,
                             describe_type(tensor.dtype, tensor.shape)));
    }
    fitted[i] = *view;
  }
  return fitted;
}

}  // namespace pulsepack
