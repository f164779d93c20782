# With LLAMA_SOURCE this builds the addon (src/addon/addon-build.ts), and with PLATEAU_TESTS the tests
# (scripts/test-native.js), which need neither llama.cpp nor Node.
cmake_minimum_required(VERSION 3.18)
project(plateau CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra)
include_directories(.)
find_package(Threads REQUIRED)
find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "")
endif()

file(GLOB ENGINE_SOURCES CONFIGURE_DEPENDS attention/*.cpp core/*.cpp sampler/*.cpp grammar/*.cpp wire/*.cpp)
list(FILTER ENGINE_SOURCES EXCLUDE REGEX "sampler/kernels.cpp$")
add_library(engine STATIC ${ENGINE_SOURCES} host/pump.cpp)
target_link_libraries(engine PUBLIC Threads::Threads)

function(add_kernels name lanes)
  add_library(${name} OBJECT sampler/kernels.cpp)
  target_compile_definitions(${name} PRIVATE KERNEL_SET=${name} KERNEL_LANES=${lanes})
  target_compile_options(${name} PRIVATE -ffp-contract=fast ${ARGN})
  target_sources(engine PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

# The baseline is SSE2 on x86-64 and NEON on arm64.
add_kernels(kBaseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(kAvx2 8 -mavx2 -mfma)
  add_kernels(kAvx512 16 -mavx512f)
endif()

if(LLAMA_SOURCE)
  file(GLOB LLAMA_SOURCES CONFIGURE_DEPENDS llama/*.cpp)
  add_library(plateau MODULE ${LLAMA_SOURCES} host/session.cpp host/host.cpp binding/addon.cpp)
  set_target_properties(plateau PROPERTIES PREFIX "" SUFFIX ".node" BUILD_RPATH "${LLAMA_LIBRARIES}")
  target_compile_definitions(plateau PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS GGML_SHARED LLAMA_SHARED)
  target_include_directories(plateau SYSTEM PRIVATE
    "${LLAMA_SOURCE}/include" "${LLAMA_SOURCE}/ggml/include" "${LLAMA_SOURCE}/src" "${LLAMA_SOURCE}/ggml/src"
    "${LLAMA_SOURCE}/vendor" "${NODE_ADDON_API}" "${NODE_API_HEADERS}/include")
  # None of it is in a step, and the JSON library is slow to optimise.
  set_source_files_properties(host/host.cpp PROPERTIES COMPILE_OPTIONS -O1)
  file(GLOB LLAMA_LINKED "${LLAMA_LIBRARIES}/libllama.*" "${LLAMA_LIBRARIES}/libggml.*" "${LLAMA_LIBRARIES}/libggml-base.*")
  target_link_libraries(plateau PRIVATE engine ${LLAMA_LINKED} ${CMAKE_DL_LIBS})
  if(APPLE)
    target_link_options(plateau PRIVATE -undefined dynamic_lookup)
  endif()
endif()

# PLATEAU_TESTS is a pattern for the test files' names.
if(PLATEAU_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB TEST_SOURCES CONFIGURE_DEPENDS test/${PLATEAU_TESTS}_test.cpp test/allocations_test.cpp)
  add_executable(native_tests ${TEST_SOURCES})
  target_link_libraries(native_tests PRIVATE engine GTest::gtest_main)
endif()
