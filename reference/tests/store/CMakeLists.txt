pulsepack_test(store test_servers)
