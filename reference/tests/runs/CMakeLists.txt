file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(test_runs STATIC ${sources})
target_link_libraries(test_runs PUBLIC test_support pulsepack_all)
