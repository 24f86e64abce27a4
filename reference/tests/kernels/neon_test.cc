// Without this, a build that lost its NEON kernels would pass every test on the portable ones.
#include <gtest/gtest.h>

#include "kernels/kernel_set.h"

#ifdef __aarch64__
TEST(Neon, IsTheSetInUse) { EXPECT_EQ(pulsepack::kernels().name, "neon"); }
#endif
