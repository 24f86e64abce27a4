# A Python module, since the stores under test are Python objects. reference/python/tests runs it.
if(NOT PULSEPACK_PYTHON)
  return()
endif()

set(bindings ${PROJECT_SOURCE_DIR}/reference/python/bindings)
add_library(store_suite MODULE store_suite.cc ../store/shared_suite_test.cc ${bindings}/gil.cc ${bindings}/object_store.cc)
target_include_directories(store_suite PRIVATE ${bindings})
target_include_directories(store_suite SYSTEM PRIVATE $<TARGET_PROPERTY:nanobind-static,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(store_suite PRIVATE nanobind-static pulsepack_repository test_support)
target_link_options(store_suite PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(store_suite PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python CXX_VISIBILITY_PRESET hidden)
