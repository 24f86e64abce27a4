pulsepack_test(chain test_runs)
