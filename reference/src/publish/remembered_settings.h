// A publisher's options, and those of them that its store remembers (spec/features.md).
#pragma once

#include "pulsepack/publish.h"

namespace pulsepack {

// Changes the settings to what `given` asks for. Throws `usage` if it includes a file that stays excluded.
void apply_options(const PublisherOptions& given, StoreSettings& settings);

// Copies the remembered exclusions and the choice of containers into `options`.
void adopt_input_settings(const StoreSettings& settings, PublisherOptions& options);

}  // namespace pulsepack
