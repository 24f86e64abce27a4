cmake_minimum_required(VERSION 3.22)
project(pulsepack VERSION 0.1.0 LANGUAGES C CXX)

option(PULSEPACK_TESTS "Build the tests" ON)
option(PULSEPACK_WERROR "Treat compiler warnings as errors" OFF)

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
if(PULSEPACK_WERROR)
  add_compile_options(-Werror)
endif()

include(cmake/Dependencies.cmake)
add_subdirectory(reference)

file(GLOB programs CONFIGURE_DEPENDS tools/*/CMakeLists.txt conformance/*/CMakeLists.txt)
foreach(program IN LISTS programs)
  get_filename_component(folder ${program} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

if(PULSEPACK_TESTS)
  enable_testing()
  add_subdirectory(reference/tests)
endif()
