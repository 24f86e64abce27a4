pulsepack_test(follow test_runs)
