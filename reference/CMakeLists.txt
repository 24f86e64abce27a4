file(GLOB schemas CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schema/*.fbs src/*/*.fbs)
set(generated_dir ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(generated_headers)
foreach(schema IN LISTS schemas)
  get_filename_component(name ${schema} NAME_WE)
  set(header ${generated_dir}/${name}_generated.h)
  add_custom_command(
    OUTPUT ${header}
    COMMAND ${FLATC} --cpp --scoped-enums --reflect-names --require-explicit-ids
            -I ${PROJECT_SOURCE_DIR}/schema -o ${generated_dir} ${schema}
    DEPENDS ${schemas})
  list(APPEND generated_headers ${header})
endforeach()
add_custom_target(pulsepack_schema DEPENDS ${generated_headers})

add_library(pulsepack_headers INTERFACE)
target_include_directories(pulsepack_headers INTERFACE include src)
target_include_directories(pulsepack_headers SYSTEM INTERFACE ${generated_dir})
target_link_libraries(pulsepack_headers INTERFACE fmt::fmt Threads::Threads)
file(MAKE_DIRECTORY ${generated_dir})

# One static library for each folder of src/. A layer links only to those before it, so a call in the
# wrong direction fails when that layer's tests are linked.
function(pulsepack_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cc)
  foreach(source IN LISTS sources)
    # Highway includes such a file again for each instruction set.
    file(STRINGS ${source} includes_itself REGEX "foreach_target.h")
    if(includes_itself)
      set_source_files_properties(${source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    endif()
  endforeach()
  add_library(pulsepack_${name} STATIC ${sources})
  target_link_libraries(pulsepack_${name} PUBLIC pulsepack_headers ${ARGN})
  # Only what is marked PULSEPACK_API is exported from the shared library.
  set_target_properties(pulsepack_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  add_dependencies(pulsepack_${name} pulsepack_schema)
endfunction()

pulsepack_layer(base OpenSSL::Crypto)
pulsepack_layer(kernels pulsepack_base hwy::hwy PkgConfig::XXHASH)
pulsepack_layer(codec pulsepack_kernels PkgConfig::ZSTD PkgConfig::LZ4)
target_compile_options(pulsepack_kernels PRIVATE -O3)
set_target_properties(pulsepack_kernels PROPERTIES UNITY_BUILD OFF)
target_compile_options(pulsepack_codec PRIVATE -O3)
# These kernels choose their own vectors; the compiler's would slow their scalar parts.
set_source_files_properties(src/kernels/simd.cc PROPERTIES COMPILE_OPTIONS -fno-tree-vectorize)
pulsepack_layer(device pulsepack_codec ${CMAKE_DL_LIBS})
include(${PROJECT_SOURCE_DIR}/cmake/CudaKernels.cmake)
pulsepack_layer(format pulsepack_codec flatbuffers::flatbuffers)
pulsepack_layer(checkpoint pulsepack_format pulsepack_device nlohmann_json::nlohmann_json PkgConfig::ZIP PkgConfig::RE2)
pulsepack_layer(trainers pulsepack_checkpoint)
pulsepack_layer(store pulsepack_format CURL::libcurl pugixml::pugixml nlohmann_json::nlohmann_json)
pulsepack_layer(repository pulsepack_store)
pulsepack_layer(pipeline pulsepack_checkpoint pulsepack_repository)
pulsepack_layer(chain pulsepack_pipeline)
pulsepack_layer(tensors pulsepack_pipeline)
target_compile_options(pulsepack_tensors PRIVATE -O3)
pulsepack_layer(restore pulsepack_chain pulsepack_tensors)
pulsepack_layer(pull pulsepack_chain pulsepack_tensors)
pulsepack_layer(follow pulsepack_pull pulsepack_restore)
pulsepack_layer(verify pulsepack_chain)
pulsepack_layer(repair pulsepack_verify pulsepack_restore)
pulsepack_layer(prune pulsepack_chain)
pulsepack_layer(copy pulsepack_prune)
pulsepack_layer(publish pulsepack_prune pulsepack_tensors pulsepack_trainers)
pulsepack_layer(stats pulsepack_chain pulsepack_tensors)
pulsepack_layer(loco pulsepack_pipeline)
# Every machine must round each product and each sum by itself.
target_compile_options(pulsepack_loco PRIVATE -ffp-contract=off -fno-fast-math)
pulsepack_layer(c_api pulsepack_publish pulsepack_follow)
target_compile_definitions(pulsepack_c_api PRIVATE PULSEPACK_VERSION="${PROJECT_VERSION}")
# Nothing here is hot.
target_compile_options(pulsepack_c_api PRIVATE ${cold_code})

add_library(pulsepack_all INTERFACE)
target_link_libraries(pulsepack_all INTERFACE pulsepack_restore pulsepack_follow pulsepack_repair pulsepack_copy
                                            pulsepack_publish pulsepack_stats pulsepack_loco)
