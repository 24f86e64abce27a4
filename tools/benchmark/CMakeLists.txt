add_executable(pulsepack-bench baselines.cc cast.cc main.cc measure.cc pulsepack_method.cc report.cc snapshot.cc)
# The baselines get the same flags as the codecs.
set_source_files_properties(baselines.cc PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(pulsepack-bench PRIVATE pulsepack_transfer)
