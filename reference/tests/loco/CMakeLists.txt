pulsepack_test(loco pulsepack_loco)
