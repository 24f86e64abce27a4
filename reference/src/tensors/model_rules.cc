#include "tensors/model_rules.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "tensors/names.h"

namespace pulsepack {
namespace {

// Quantisers keep weights in small floats, in bytes, or packed into 32-bit words.
bool is_quantised(std::string_view name, std::string_view dtype) {
  return dtype.starts_with("F8") || dtype.starts_with("F6") || dtype == "F4" || dtype == "I8" ||
         dtype == "U8" || (dtype == "I32" && name.find("weight") != std::string_view::npos);
}

bool is_named_as_scale(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('.') + 1);
  return std::ranges::any_of(std::array{"scale", "absmax", "quant_map"},
                             [&](const char* word) { return last.find(word) != std::string_view::npos; });
}

// A scale in the same module as the tensor, or null.
const TensorEntry* scale_beside(const TensorEntry& tensor, const Layout& layout) {
  const std::string module = tensor.name.substr(0, tensor.name.rfind('.') + 1);
  for (auto other = std::ranges::lower_bound(layout.tensors(), module, {}, &TensorEntry::name);
       other != layout.tensors().end() && other->name.starts_with(module); ++other) {
    if (is_named_as_scale(other->name)) return &*other;
  }
  return nullptr;
}

}  // namespace

std::set<std::string> quantisation_scales(const TensorViews& tensors) {
  std::set<std::string> scales;
  if (std::ranges::none_of(tensors,
                           [](const TensorView& view) { return is_quantised(view.name, view.dtype); }))
    return scales;
  for (const TensorView& view : tensors) {
    if (is_named_as_scale(view.name)) scales.insert(view.name);
  }
  return scales;
}

void check_fits_base(const TensorView& view, const TensorEntry& entry, const Layout& base,
                     bool keeps_config) {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorClass::usage, "tensor {} is {}, but the base has it as {}; {}", quote(entry.name),
         describe_type(view.dtype, view.shape), describe_type(entry.dtype, entry.shape), why);
  };
  if (view.size == 0 && entry.size != 0) refuse("gather sharded parameters first, as under DeepSpeed ZeRO-3");
  if (view.dtype != entry.dtype && is_quantised(entry.name, entry.dtype)) {
    if (const TensorEntry* scale = scale_beside(entry, base)) {
      refuse(fmt::format("a loader would scale it by {}, so quantise it, or use a base that is not quantised",
                         quote(scale->name)));
    }
  }
  if (!keeps_config) return;
  if (view.shape != entry.shape ||
      is_quantised(entry.name, view.dtype) != is_quantised(entry.name, entry.dtype))
    refuse("the base's config.json would not load it, so give the new config.json among the files");
}

}  // namespace pulsepack
