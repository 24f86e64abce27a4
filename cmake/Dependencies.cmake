find_package(Threads REQUIRED)
find_package(PkgConfig)
find_package(CURL)
find_package(FlatBuffers QUIET)
if(NOT FlatBuffers_FOUND)
  # Later releases install their package under a lower-case name.
  find_package(flatbuffers)
endif()
if(TARGET flatbuffers::flatbuffers)
  set(HAS_FLATBUFFERS TRUE)
endif()
find_package(CLI11)
find_package(OpenSSL 3)
find_package(fmt)
if(fmt_VERSION VERSION_GREATER_EQUAL 12.2)
  # From here on, fmt/core.h has fmt::format only on request.
  set_property(TARGET fmt::fmt APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS FMT_DEPRECATED_HEAVY_CORE)
endif()
find_package(hwy)
find_package(nlohmann_json)
find_package(pugixml)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(LZ4 IMPORTED_TARGET liblz4)
  pkg_check_modules(RE2 IMPORTED_TARGET re2)
  pkg_check_modules(XXHASH IMPORTED_TARGET libxxhash)
  pkg_check_modules(ZIP IMPORTED_TARGET libzip)
  pkg_check_modules(ZSTD IMPORTED_TARGET libzstd)
endif()
find_program(FLATC flatc)

# All that is missing is named at once, because someone who runs pip sees little else of this build.
set(missing_debian "")
set(missing_red_hat "")
# The variable that says whether it was found, and its package on each kind of system.
foreach(entry IN ITEMS PKG_CONFIG_FOUND:pkg-config:pkgconf-pkg-config CURL_FOUND:libcurl4-openssl-dev:libcurl-devel
    FLATC:flatbuffers-compiler:flatbuffers-compiler HAS_FLATBUFFERS:libflatbuffers-dev:flatbuffers-devel
    OPENSSL_FOUND:libssl-dev:openssl-devel fmt_FOUND:libfmt-dev:fmt-devel hwy_FOUND:libhwy-dev:highway-devel
    nlohmann_json_FOUND:nlohmann-json3-dev:json-devel pugixml_FOUND:libpugixml-dev:pugixml-devel
    CLI11_FOUND:libcli11-dev:cli11-devel LZ4_FOUND:liblz4-dev:lz4-devel RE2_FOUND:libre2-dev:re2-devel
    XXHASH_FOUND:libxxhash-dev:xxhash-devel ZIP_FOUND:libzip-dev:libzip-devel ZSTD_FOUND:libzstd-dev:libzstd-devel)
  string(REPLACE ":" ";" entry ${entry})
  list(POP_FRONT entry found debian red_hat)
  if(NOT ${found})
    string(APPEND missing_debian " ${debian}")
    string(APPEND missing_red_hat " ${red_hat}")
  endif()
endforeach()
if(missing_debian)
  message(FATAL_ERROR "pulsepack needs libraries that this machine lacks. OpenSSL must be version 3.\n"
                      "  On Debian or Ubuntu: apt-get install${missing_debian}\n"
                      "  On Fedora, or Red Hat with EPEL: dnf install${missing_red_hat}")
endif()
