pulsepack_test(report pulsepack_all)
