// Ranks within classes and their inverse, in plain C++. KernelSet describes both.
#pragma once

#include "kernels/kernel_set.h"

namespace pulsepack::portable {

void sort_into_classes(ByteView base, ClassWindow window, ConstIndexList positions, ByteView olds,
                       ByteView news, SortedChanges out);
bool select_in_classes(ByteView base, ClassWindow window, const IndexList* ranks, std::uint8_t* copy);

}  // namespace pulsepack::portable
