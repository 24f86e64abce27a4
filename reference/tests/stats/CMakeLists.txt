pulsepack_test(stats pulsepack_all)
