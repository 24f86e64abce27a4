add_executable(pulsepack-simulate main.cc simulated_run.cc)
target_link_libraries(pulsepack-simulate PRIVATE pulsepack_checkpoint)
