pulsepack_test(verify test_runs)
