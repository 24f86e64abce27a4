cmake_minimum_required(VERSION 3.22)
project(pulsepack VERSION 0.2.0 LANGUAGES C CXX
        DESCRIPTION "Small, verified deltas of the weights of a training run")

option(PULSEPACK_TESTS "Build the tests" ON)
option(PULSEPACK_PYTHON "Build the Python package, which needs nanobind" OFF)
option(PULSEPACK_CUDA "Build the CUDA kernels, if nvcc is found" ON)
option(PULSEPACK_FUZZ "Build the fuzzer, with clang and sanitizers, as tools/fuzz does" OFF)
option(PULSEPACK_WERROR "Treat compiler warnings as errors" OFF)
set(PULSEPACK_SANITIZE "" CACHE STRING "Build with sanitizers: address (with UBSan) or thread")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_UNITY_BUILD)
  # GCC takes each joined file for a header.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()
if(PULSEPACK_WERROR)
  add_compile_options(-Werror)
endif()
# The option for code that is slow to optimise, and is not hot.
set(cold_code -O1)
if(PULSEPACK_SANITIZE)
  include(cmake/Sanitizers.cmake)
endif()

include(cmake/Dependencies.cmake)
add_subdirectory(reference)
add_subdirectory(fuzz)

# The target `programs` builds all that goes in bin/ and lib/, and no tests.
add_custom_target(programs)
foreach(folder reference/cli tools/benchmark tools/simulate conformance/adapter)
  add_subdirectory(${folder})
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  if(targets)
    add_dependencies(programs ${targets})
  endif()
endforeach()

if(PULSEPACK_PYTHON)
  add_subdirectory(reference/python)
endif()

# A wheel has its own files, and none of these.
if(NOT SKBUILD)
  include(cmake/Install.cmake)
  include(cmake/Packages.cmake)
  add_dependencies(programs pulsepack_shared)
endif()

if(PULSEPACK_TESTS)
  enable_testing()
  add_subdirectory(reference/tests)
endif()
