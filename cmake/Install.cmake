# The shared library, and what `cmake --install` copies: the components `runtime` and `development`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(public_dir ${PROJECT_SOURCE_DIR}/reference/include)
file(GLOB public_headers CONFIGURE_DEPENDS ${public_dir}/pulsepack/*.h)
set(export_map ${CMAKE_CURRENT_LIST_DIR}/exports.map)

# It is linked from the layers' own objects, so nothing is compiled twice.
add_library(pulsepack_shared SHARED)
get_directory_property(layers DIRECTORY ${PROJECT_SOURCE_DIR}/reference BUILDSYSTEM_TARGETS)
foreach(layer IN LISTS layers)
  get_target_property(type ${layer} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    target_sources(pulsepack_shared PRIVATE $<TARGET_OBJECTS:${layer}>)
    target_link_libraries(pulsepack_shared PRIVATE ${layer})
  endif()
endforeach()
target_link_options(pulsepack_shared PRIVATE -Xlinker --version-script=${export_map} LINKER:--as-needed)
target_compile_features(pulsepack_shared INTERFACE cxx_std_20)
# Before 1.0, each minor release may change the C++ ABI.
set_target_properties(
  pulsepack_shared
  PROPERTIES OUTPUT_NAME pulsepack
             EXPORT_NAME pulsepack
             VERSION ${PROJECT_VERSION}
             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
             LINKER_LANGUAGE CXX
             LINK_DEPENDS ${export_map}
             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The same library for users of pulsepack.h, who need no C++20.
add_library(pulsepack_c INTERFACE)
target_link_libraries(pulsepack_c INTERFACE $<LINK_ONLY:pulsepack_shared>)
set_target_properties(pulsepack_c PROPERTIES EXPORT_NAME c)

install(TARGETS pulsepack RUNTIME COMPONENT runtime)
install(TARGETS pulsepack_shared pulsepack_c EXPORT pulsepack
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE TYPE DOC COMPONENT runtime)
install(FILES ${public_headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pulsepack COMPONENT development)
install(DIRECTORY schema DESTINATION ${CMAKE_INSTALL_DATADIR}/pulsepack COMPONENT development)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pulsepack)
install(EXPORT pulsepack NAMESPACE pulsepack:: FILE pulsepackConfig.cmake DESTINATION ${config_dir}
        COMPONENT development)
# Like the soname, find_package() accepts only the same minor release.
write_basic_package_version_file(pulsepackConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/pulsepackConfigVersion.cmake DESTINATION ${config_dir} COMPONENT development)

# Paths start from the .pc file's own folder, so that the tree can move.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/pulsepack.pc.in pulsepack.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/pulsepack.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT development)

# The examples are built against an installed tree. This target only gives clang-tidy their flags.
add_library(library_examples OBJECT EXCLUDE_FROM_ALL examples/c/main.c examples/cpp/main.cc)
target_include_directories(library_examples PRIVATE ${public_dir})
