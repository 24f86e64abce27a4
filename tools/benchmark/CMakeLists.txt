# The baselines get the same flags as the codecs. tools/scale uses them too.
add_library(pulsepack_recipes STATIC recipe_coder.cc)
target_compile_options(pulsepack_recipes PRIVATE -O3)
target_link_libraries(pulsepack_recipes PUBLIC pulsepack_transfer)

add_executable(pulsepack-bench baselines.cc cast.cc main.cc measure.cc pulsepack_method.cc report.cc snapshot.cc)
target_link_libraries(pulsepack-bench PRIVATE pulsepack_recipes)
