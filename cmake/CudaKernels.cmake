# Compiles the CUDA kernels, if there is an nvcc, and embeds them in the layer `device`. Nothing of CUDA is linked.
# Machine code for Ampere, Ada and Hopper. For any other GPU from Turing on, the driver compiles the PTX.
set(nvcc_options -std=c++20 --expt-relaxed-constexpr --fatbin -Xfatbin=-compress-all
                 -gencode=arch=compute_75,code=[compute_75,sm_80,sm_90] -ccbin=${CMAKE_CXX_COMPILER})

if(PULSEPACK_CUDA)
  find_program(NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(PULSEPACK_CUDA AND NVCC AND NOT NVCC STREQUAL NVCC_THAT_WORKS)
  # An nvcc that is too old, or that refuses this C++ compiler, must not stop the build.
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/probe.cu "#include <span>\n#include <cub/block/block_scan.cuh>\n")
  execute_process(COMMAND ${NVCC} ${nvcc_options} probe.cu WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                  RESULT_VARIABLE status ERROR_VARIABLE complaint)
  if(status EQUAL 0)
    set(NVCC_THAT_WORKS ${NVCC} CACHE INTERNAL "")
  else()
    message(WARNING "${NVCC} cannot compile C++20 with CUB:\n${complaint}")
  endif()
endif()
if(NOT PULSEPACK_CUDA OR NOT NVCC OR NOT NVCC STREQUAL NVCC_THAT_WORKS)
  message(STATUS "Building without CUDA kernels: tensors on a GPU will be read through the host")
  return()
endif()

set(device_dir ${PROJECT_SOURCE_DIR}/reference/src/device)
set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(
  OUTPUT ${image}
  COMMAND ${NVCC} ${nvcc_options} $<$<BOOL:${PULSEPACK_WERROR}>:--Werror=all-warnings>
          -I${PROJECT_SOURCE_DIR}/reference/src -I${PROJECT_SOURCE_DIR}/reference/include
          -MD -MF ${image}.d -o ${image} ${device_dir}/kernels.cu
  DEPENDS ${device_dir}/kernels.cu
  DEPFILE ${image}.d
  COMMAND_EXPAND_LISTS VERBATIM)
set_source_files_properties(
  ${device_dir}/cuda_image.cc PROPERTIES COMPILE_DEFINITIONS PULSEPACK_CUDA_IMAGE="${image}" OBJECT_DEPENDS ${image}
                                         SKIP_UNITY_BUILD_INCLUSION ON)
