// The kernels in plain C++: the fallback for any machine, and the twins that the others are tested against.
#pragma once

#include "kernels/kernel_set.h"

namespace pulsepack {

const KernelSet& portable_kernels();

namespace portable {

// Ranks within classes and their inverse. KernelSet describes both.
void sort_into_classes(ByteView base, ClassWindow window, ConstIndexList positions, ByteView olds,
                       ByteView news, SortedChanges out);
bool select_in_classes(ByteView base, ClassWindow window, const IndexList* ranks, std::uint8_t* copy);

}  // namespace portable
}  // namespace pulsepack
