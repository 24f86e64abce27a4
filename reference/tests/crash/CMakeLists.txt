pulsepack_test(crash pulsepack_all)
# The linker sends the library's system calls to system_calls.cc, so the product needs no hooks.
foreach(call open pread pwrite ftruncate fsync rename unlink mkdir rmdir)
  target_link_options(crash_test PRIVATE LINKER:--wrap=${call})
endforeach()
# These tests make many thousands of small files, and model the disk themselves.
if(IS_DIRECTORY /dev/shm)
  set_property(TEST crash APPEND PROPERTY ENVIRONMENT TMPDIR=/dev/shm)
endif()
if(PULSEPACK_SANITIZE STREQUAL address)
  # For a log_path, clang's runtime would call the wrapped mkdir before it has started.
  set_property(TEST crash APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS= UBSAN_OPTIONS=)
endif()
