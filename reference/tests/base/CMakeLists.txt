pulsepack_test(base pulsepack_base)
