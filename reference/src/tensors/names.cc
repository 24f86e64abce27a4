#include "tensors/names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.h"
#include "base/text.h"

namespace pulsepack {
namespace {

// What torch.compile, activation checkpointing, FSDP and DDP put into names.
constexpr std::array<std::string_view, 3> kInnerWrappers{"_orig_mod.", "_checkpoint_wrapped_module.",
                                                         "_fsdp_wrapped_module."};
constexpr std::string_view kOuterWrapper = "module.";

std::string without_file(const std::string& name) {
  constexpr std::string_view kEnd = ".safetensors:";
  const std::size_t at = name.find(kEnd);
  return at == std::string::npos ? name : name.substr(at + kEnd.size());
}

std::string without_first_part(const std::string& name) { return name.substr(name.find('.') + 1); }

}  // namespace

std::string without_wrappers(std::string name) {
  for (const std::string_view wrapper : kInnerWrappers) {
    for (std::size_t at = 0; (at = name.find(wrapper, at)) != std::string::npos;)
      name.erase(at, wrapper.size());
  }
  while (name.starts_with(kOuterWrapper)) name.erase(0, kOuterWrapper.size());
  return name;
}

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
  const auto bare = [](const TensorView* view) { return without_wrappers(without_file(view->name)); };
  std::erase_if(rest, [&](const TensorView* view) { return place(*view, bare(view)); });
  std::erase_if(rest, [&](const TensorView* view) {
    return place(*view, without_first_part(view->name)) || place(*view, without_first_part(bare(view)));
  });
  std::ranges::copy_if(rest, std::back_inserter(match.unplaced),
                       [&](const TensorView* view) { return !placed.contains(tie_key(*view)); });
  return match;
}

TensorViews fit_views(const Layout& layout, const TensorViews& views, std::string_view whose,
                      const Leeway& leeway) {
  const NameMatch match = match_names(layout, views);
  const bool none_match = std::ranges::count(match.views, nullptr) == std::ssize(match.views);
  const bool partial = leeway.partial && !none_match;
  if (!match.unplaced.empty() && !partial)
    fail(ErrorClass::wrong_base, "{} has no tensor {}", whose, quote(match.unplaced.front()->name));
  TensorViews fitted(match.views.size());
  for (std::size_t i = 0; i < fitted.size(); ++i) {
    const TensorEntry& tensor = layout.tensors()[i];
    const TensorView* view = match.views[i];
    if (view == nullptr) {
      if (partial || leeway.left_out.contains(memory_name(layout, i))) continue;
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
