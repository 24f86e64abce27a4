// What keeps a set of tensors loadable as a model: quantisation scales, and agreement with a base's config.
#pragma once

#include "format/layout.h"
#include "pulsepack/tensors.h"

namespace pulsepack {

// The names of the scales, if any of the tensors is quantised.
std::set<std::string> quantisation_scales(const TensorViews& tensors);

// Throws `usage` if `view` cannot take the place of `entry` among the other tensors and files of `base`.
// `keeps_config` says that the step has the base's config.json.
void check_fits_base(const TensorView& view, const TensorEntry& entry, const Layout& base, bool keeps_config);

}  // namespace pulsepack
