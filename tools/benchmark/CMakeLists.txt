# The baselines get the same flags as the codecs. tools/scale uses them too.
add_library(pulsepack_recipes STATIC recipe_coder.cc)
target_compile_options(pulsepack_recipes PRIVATE -O3)
target_link_libraries(pulsepack_recipes PUBLIC pulsepack_transfer)

add_executable(pulsepack-bench baselines.cc cast.cc codec_method.cc main.cc measure.cc replay_times.cc report.cc
                               snapshot.cc steps.cc stored_run.cc)
target_link_libraries(pulsepack-bench PRIVATE pulsepack_memory pulsepack_recipes)
