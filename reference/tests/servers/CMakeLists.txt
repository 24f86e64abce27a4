file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(test_servers STATIC ${sources})
target_link_libraries(test_servers PUBLIC test_support pulsepack_store)
