pulsepack_test(prune pulsepack_all)
