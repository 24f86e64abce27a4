pulsepack_test(repair test_runs)
