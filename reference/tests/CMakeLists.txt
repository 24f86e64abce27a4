find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# Tests compile several times faster unoptimised, and the code under test keeps its own flags.
add_compile_options(-O0)

add_library(test_headers INTERFACE)
target_include_directories(test_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_headers INTERFACE pulsepack_headers GTest::gtest GTest::gmock rapidcheck rapidcheck_gtest)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC test_headers pulsepack_base)

add_custom_target(suites)

# One program for a folder of tests, linked against the given libraries.
function(pulsepack_test name)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*.cc)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} test_support GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(suites ${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1;AWS_EC2_METADATA_DISABLED=true;NO_GCE_CHECK=true" TIMEOUT 900)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
