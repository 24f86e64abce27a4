pulsepack_test(restore test_runs)
