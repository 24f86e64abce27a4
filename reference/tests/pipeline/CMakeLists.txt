pulsepack_test(pipeline test_runs)
