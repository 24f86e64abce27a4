add_executable(pulsepack-adapter behaviour.cc editing.cc loco.cc main.cc)
target_link_libraries(pulsepack-adapter PRIVATE pulsepack_all)
target_compile_options(pulsepack-adapter PRIVATE ${cold_code})

# The runner is a script, so it is linked and not built.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/conformance/pulsepack-conformance
     ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/pulsepack-conformance SYMBOLIC)
