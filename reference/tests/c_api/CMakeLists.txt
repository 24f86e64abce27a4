pulsepack_test(c_api pulsepack_c_api)
