file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(pulsepack-scale ${sources})
target_include_directories(pulsepack-scale PRIVATE ..)
target_link_libraries(pulsepack-scale PRIVATE pulsepack_memory pulsepack_recipes)
