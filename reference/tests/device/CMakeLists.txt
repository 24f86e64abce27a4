pulsepack_test(device test_runs)
