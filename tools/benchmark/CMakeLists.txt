# The baselines get the same flags as the codecs. pulsepack-scale uses them too.
add_library(pulsepack_recipes STATIC recipe_coder.cc)
target_compile_options(pulsepack_recipes PRIVATE -O3)
target_link_libraries(pulsepack_recipes PUBLIC pulsepack_pipeline)

add_executable(pulsepack-bench baselines.cc cast.cc codec_method.cc main.cc measure.cc replay_times.cc report.cc
                               snapshot.cc steps.cc stored_run.cc)
target_link_libraries(pulsepack-bench PRIVATE pulsepack_tensors pulsepack_recipes)

add_executable(pulsepack-kernel-calls kernel_calls.cc)
target_link_libraries(pulsepack-kernel-calls PRIVATE pulsepack_kernels)

file(GLOB scale_sources CONFIGURE_DEPENDS scale/*.cc)
add_executable(pulsepack-scale ${scale_sources})
target_include_directories(pulsepack-scale PRIVATE ..)
target_link_libraries(pulsepack-scale PRIVATE pulsepack_all pulsepack_recipes)
