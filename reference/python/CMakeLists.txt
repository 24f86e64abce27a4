find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(pulsepack_python NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_link_libraries(pulsepack_python PRIVATE pulsepack_all)
target_compile_definitions(pulsepack_python PRIVATE PULSEPACK_VERSION="${PROJECT_VERSION}")
target_compile_options(pulsepack_python PRIVATE ${cold_code})
target_compile_options(nanobind-static PRIVATE -w)
# Another copy of fmt or of this library in the process must not stand in for parts of ours.
target_link_options(pulsepack_python PRIVATE LINKER:--exclude-libs,ALL)

# The build folder's python/ can go on PYTHONPATH: it has the extension, and links to the sources.
set(package ${PROJECT_BINARY_DIR}/python/pulsepack)
set_target_properties(pulsepack_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/pulsepack pulsepack/*)
list(REMOVE_ITEM modules __pycache__)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/pulsepack/${module} ${package}/${module} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS pulsepack_python LIBRARY DESTINATION pulsepack COMPONENT python)
  install(PROGRAMS $<TARGET_FILE:pulsepack> DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
