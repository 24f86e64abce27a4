pulsepack_test(simulation pulsepack_all)
# This is the longest suite, so it starts first, and the others run beside it.
set_tests_properties(simulation PROPERTIES COST 100)
