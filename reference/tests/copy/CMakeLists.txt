pulsepack_test(copy test_runs)
