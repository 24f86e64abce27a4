pulsepack_test(pull pulsepack_all test_servers)
