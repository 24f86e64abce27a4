pulsepack_test(publish test_runs test_servers)
set_tests_properties(publish PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=40")
