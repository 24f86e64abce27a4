// What a file's name says about its contents.
#pragma once

#include <string_view>

namespace pulsepack {

bool is_weights_name(std::string_view path);

}  // namespace pulsepack
