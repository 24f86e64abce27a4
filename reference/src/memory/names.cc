#include "memory/names.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {
namespace {

std::string describe_type(const std::string& dtype, const std::vector<std::uint64_t>& shape) {
  std::string dimensions;
  for (const std::uint64_t size : shape)
    dimensions += (dimensions.empty() ? "" : ", ") + std::to_string(size);
  return fmt::format("{} [{}]", escape(dtype), dimensions);
}

}  // namespace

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
      throw Error(ErrorClass::usage, error.what());
    }
  }
}

TieKey tie_key(const TensorView& view) {
  // Empty tensors may share an address by chance.
  const void* memory = view.access ? view.access.get() : view.data;
  return {view.size == 0 ? &view : memory, view.dtype, view.shape};
}

std::string memory_name(const Layout& layout, std::size_t tensor) {
  const std::vector<TensorEntry>& tensors = layout.tensors();
  const std::string& name = tensors[tensor].name;
  const bool repeated = (tensor > 0 && tensors[tensor - 1].name == name) ||
                        (tensor + 1 < tensors.size() && tensors[tensor + 1].name == name);
  return repeated ? layout.files()[tensors[tensor].file].path + ':' + name : name;
}

NameMatch match_names(const Layout& layout, const TensorViews& views) {
  check_views(views);
  std::map<std::string, std::size_t> open;
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) open.emplace(memory_name(layout, i), i);
  NameMatch match{std::vector<const TensorView*>(layout.tensors().size())};
  std::set<TieKey> placed;
  const auto place = [&](const TensorView& view, const std::string& name) {
    const auto node = open.extract(name);
    if (!node) return false;
    match.views[node.mapped()] = &view;
    placed.insert(tie_key(view));
    return true;
  };
  std::vector<const TensorView*> rest;
  for (const TensorView& view : views) {
    if (!place(view, view.name)) rest.push_back(&view);
  }
  std::erase_if(rest, [&](const TensorView* view) {
    return place(*view, view->name.substr(view->name.find('.') + 1));
  });
  for (const TensorView* view : rest) {
    if (match.unplaced == nullptr && !placed.contains(tie_key(*view))) match.unplaced = view;
  }
  return match;
}

TensorViews fit_views(const Layout& layout, const TensorViews& views, bool partial, std::string_view whose) {
  const NameMatch match = match_names(layout, views);
  const bool none_match = std::ranges::count(match.views, nullptr) == std::ssize(match.views);
  if (match.unplaced != nullptr && (!partial || none_match))
    fail(ErrorClass::wrong_base, "{} has no tensor {}", whose, quote(match.unplaced->name));
  TensorViews fitted(match.views.size());
  for (std::size_t i = 0; i < fitted.size(); ++i) {
    const TensorEntry& tensor = layout.tensors()[i];
    const TensorView* view = match.views[i];
    if (view == nullptr) {
      if (partial && !none_match) continue;
      fail(ErrorClass::wrong_base, "{} has the tensor {}, which was not given", whose,
           quote(memory_name(layout, i)));
    }
    if (view->dtype != tensor.dtype || view->shape != tensor.shape || view->size != tensor.size) {
      fail(ErrorClass::wrong_base, "tensor {} is {}, but {} has it as {}", quote(view->name),
           describe_type(view->dtype, view->shape), whose, describe_type(tensor.dtype, tensor.shape));
    }
    fitted[i] = *view;
  }
  return fitted;
}

}  // namespace pulsepack
