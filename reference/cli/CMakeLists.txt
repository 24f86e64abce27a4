find_package(CLI11 REQUIRED)

# A library, so that reference/tests/report can link it.
file(GLOB report_sources CONFIGURE_DEPENDS report/*.cc)
add_library(pulsepack_report STATIC ${report_sources})
target_include_directories(pulsepack_report PUBLIC .)
target_link_libraries(pulsepack_report PUBLIC pulsepack_stats)
target_compile_options(pulsepack_report PRIVATE ${cold_code})

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(pulsepack ${sources})
target_link_libraries(pulsepack PRIVATE pulsepack_report pulsepack_all CLI11::CLI11)
target_compile_definitions(pulsepack PRIVATE PULSEPACK_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and CLI11 and the JSON library are slow to optimise.
target_compile_options(pulsepack PRIVATE ${cold_code})

if(PULSEPACK_TESTS)
  # The tests compile this themselves. The target gives clang-tidy its flags.
  add_library(limited_file_system OBJECT EXCLUDE_FROM_ALL tests/limited_file_system.c)
endif()
