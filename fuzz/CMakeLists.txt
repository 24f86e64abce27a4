file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(fuzz_targets PRIVATE .)
target_link_libraries(fuzz_targets PUBLIC pulsepack_loco pulsepack_verify pulsepack_restore)
# Any other build has the target only to give clang-tidy its flags.
if(NOT PULSEPACK_FUZZ)
  return()
endif()

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_executable(pulsepack-fuzz)
target_link_libraries(pulsepack-fuzz PRIVATE fuzz_targets)
target_link_options(pulsepack-fuzz PRIVATE ${sanitizers} -fsanitize=fuzzer)

# The rest keeps a cold build short: only the code that the targets call, in one unit for each layer.
set(store_sources directory_store hub_names memory_store object_rules relative_paths settings url)
list(TRANSFORM store_sources REPLACE ".+" "src/store/\\0.cc")
set_property(TARGET pulsepack_store PROPERTY SOURCES ${store_sources})
target_sources(fuzz_targets PRIVATE ../reference/src/publish/rank_messages.cc)
set_source_files_properties(../reference/src/kernels/simd.cc ../reference/src/kernels/checksum_avx2.cc
                            DIRECTORY ../reference PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
get_directory_property(layers DIRECTORY ../reference BUILDSYSTEM_TARGETS)
list(FILTER layers EXCLUDE REGEX "_(all|headers|schema)$")
set_target_properties(fuzz_targets ${layers} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
foreach(target IN LISTS layers ITEMS fuzz_targets)
  get_target_property(options ${target} COMPILE_OPTIONS)
  list(REMOVE_ITEM options -O3)
  set_property(TARGET ${target} PROPERTY COMPILE_OPTIONS ${options} -O1 -gline-tables-only ${sanitizers}
                                         -fsanitize=fuzzer-no-link -D_GLIBCXX_ASSERTIONS)
endforeach()
