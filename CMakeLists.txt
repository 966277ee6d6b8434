cmake_minimum_required(VERSION 3.24)
project(hsifast LANGUAGES CXX)

option(HSIFAST_CUDA "Build the CUDA kernels if nvcc is found" ON)
option(HSIFAST_VECTOR_LEVELS "On x86-64, add AVX2 and AVX-512 kernels to the portable ones" ON)
option(HSIFAST_PYTHON "Build the Python extension, or else a library to install" ON)
option(HSIFAST_STRICT "Fail on a warning, a register spill or a use of local memory" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-math-errno>")
if(HSIFAST_STRICT)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
endif()

# A new operator's folder needs no entry here.
file(GLOB plain_sources CONFIGURE_DEPENDS csrc/*/*.cpp)
list(FILTER plain_sources EXCLUDE REGEX "/csrc/python/[^/]*$|\\.simd\\.cpp$")
file(GLOB simd_sources CONFIGURE_DEPENDS csrc/*/*.simd.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/*/*.cu)

find_package(OpenMP COMPONENTS CXX)
if(HSIFAST_VECTOR_LEVELS AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(x86_levels ON)
endif()

add_library(hsifast_settings INTERFACE)
target_include_directories(hsifast_settings INTERFACE csrc)
target_compile_definitions(hsifast_settings INTERFACE
  HSIFAST_X86_LEVELS=$<BOOL:${x86_levels}>
  HSIFAST_THREADS=$<BOOL:${OpenMP_CXX_FOUND}>
  HSIFAST_CUDA=$<BOOL:$<TARGET_PROPERTY:hsifast_settings,HAS_CUDA>>)

add_library(hsifast STATIC ${plain_sources})
target_link_libraries(hsifast PUBLIC $<BUILD_INTERFACE:hsifast_settings>
  PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

# Every .simd.cpp file is compiled once for each vector level.
function(hsifast_add_level level)
  add_library(hsifast_${level} OBJECT ${simd_sources})
  target_link_libraries(hsifast_${level} PRIVATE hsifast_settings)
  target_compile_definitions(hsifast_${level} PRIVATE HSIFAST_LEVEL=k${level})
  target_compile_options(hsifast_${level} PRIVATE -fopenmp-simd ${ARGN})
  target_sources(hsifast PRIVATE $<TARGET_OBJECTS:hsifast_${level}>)
endfunction()
hsifast_add_level(Baseline)
if(x86_levels)
  hsifast_add_level(Avx2 -mavx2 -mfma -mf16c)
  hsifast_add_level(Avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512vl -mavx512bw -mavx512dq)
endif()

if(HSIFAST_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc
    HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(HSIFAST_CUDA AND CMAKE_CUDA_COMPILER)
  include(cmake/CudaArchitectures.cmake)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code
    OUTPUT_VARIABLE gpu_codes COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" gpu_codes "${gpu_codes}")
  hsifast_cuda_architectures(CMAKE_CUDA_ARCHITECTURES "${gpu_codes}" "$ENV{TORCH_CUDA_ARCH_LIST}")
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)  # so that the extension imports without a driver
  enable_language(CUDA)

  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^([0-9]+)$" "sm_\\1+PTX" OUTPUT_VARIABLE built)
  list(TRANSFORM built REPLACE "^([0-9]+)-real$" "sm_\\1")
  list(JOIN built " " built)
  set_source_files_properties(csrc/cuda/devices.cu PROPERTIES COMPILE_DEFINITIONS
    "HSIFAST_CUDA_BUILD=\"nvcc ${CMAKE_CUDA_COMPILER_VERSION} for ${built}\"")

  set(cuda_options --threads=0 -Xcompiler=-fvisibility=hidden)
  if(HSIFAST_STRICT)
    list(APPEND cuda_options -Werror=all-warnings
      -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error)
  endif()
  target_sources(hsifast PRIVATE ${cuda_sources})
  set_target_properties(hsifast PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}"
    CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
  target_compile_options(hsifast PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
  set_target_properties(hsifast_settings PROPERTIES HAS_CUDA ON)
endif()

if(HSIFAST_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

  # pybind11 and dlpack.h come from Python packages: the latter from torch in an offline build.
  execute_process(COMMAND ${Python_EXECUTABLE} -c [[
from importlib.util import find_spec
specs = map(find_spec, ["pybind11", "tvm_ffi", "torch"])
print(*(spec.submodule_search_locations[0] for spec in specs if spec), sep=";", end="")]]
    OUTPUT_VARIABLE package_folders COMMAND_ERROR_IS_FATAL ANY)
  find_package(pybind11 CONFIG REQUIRED HINTS ${package_folders})
  find_path(dlpack_folder dlpack.h HINTS ${package_folders}
    PATH_SUFFIXES include/dlpack include/ATen NO_CACHE REQUIRED)

  pybind11_add_module(_native NO_EXTRAS csrc/python/module.cpp)
  target_include_directories(_native SYSTEM PRIVATE ${dlpack_folder})
  target_link_libraries(_native PRIVATE hsifast)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # Our static CUDA runtime and PyTorch's shared one must not take each other's symbols.
    target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
  endif()
else()
  include(cmake/Install.cmake)
endif()
