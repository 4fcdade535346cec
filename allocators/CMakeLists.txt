# Builds and installs the libraries of each plugin folder. Needs only a C compiler and libc.
cmake_minimum_required(VERSION 3.20)
project(allocbench_allocators VERSION 0.1.0 LANGUAGES C)

set(ALLOCBENCH_PLUGINS "" CACHE STRING "Plugin folders; empty means every one beside this file")
set(ALLOCBENCH_HARDENED rampart CACHE STRING "Plugins whose own code and options are protected")
set(ALLOCBENCH_SANITIZE "" CACHE STRING "A value for -fsanitize, such as undefined or thread")
option(ALLOCBENCH_PREFIXED "Export ab_malloc and so on, and leave the program's malloc alone" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/glob_in.cmake)
if(NOT ALLOCBENCH_PLUGINS)
  glob_in(manifests "${PROJECT_SOURCE_DIR}" */allocator.toml)
  list(TRANSFORM manifests REPLACE "/allocator\\.toml$" "" OUTPUT_VARIABLE ALLOCBENCH_PLUGINS)
endif()
foreach(folder IN LISTS ALLOCBENCH_PLUGINS)
  glob_in(cxx_sources "${folder}" ${CXX_PATTERNS})
  if(cxx_sources)
    enable_language(CXX)
  endif()
endforeach()

# The defaults come first, so that the user's flags override them.
foreach(language C CXX)
  if(CMAKE_BUILD_TYPE STREQUAL Release)
    set(CMAKE_${language}_FLAGS "-O2 -g ${CMAKE_${language}_FLAGS}")
    set(CMAKE_${language}_FLAGS_RELEASE "")
  endif()
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_C_STANDARD 11)
# These parts of C++ need its runtime, which allocates.
set(CMAKE_CXX_FLAGS "-std=gnu++17 -fno-exceptions -fno-rtti -fno-threadsafe-statics ${CMAKE_CXX_FLAGS}")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(CheckIPOSupported)
if(NOT DEFINED CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
endif()
if(NOT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  message(WARNING "No link-time optimisation: plugins are not inlined, and will measure slower")
endif()

# Without the -fno-builtin flags the compiler may turn an allocator's code into a call to itself.
# Exceptions from a new-handler unwind through the C++ operators, which programs may override.
add_compile_options(-Wall -Wextra -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-realloc
  -fno-builtin-free -fasynchronous-unwind-tables -fsemantic-interposition -fno-strict-aliasing
  -ffunction-sections -fdata-sections)
add_compile_definitions(_GNU_SOURCE)
add_link_options(-Wl,--gc-sections,--as-needed,-z,now,-z,relro,-z,nodelete)
if(ALLOCBENCH_SANITIZE)
  add_compile_options(-fsanitize=${ALLOCBENCH_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${ALLOCBENCH_SANITIZE})
else()
  add_link_options(-Wl,-z,defs)
endif()

glob_in(core_sources "${PROJECT_SOURCE_DIR}" core/*.c)
glob_in(toolkit_sources "${PROJECT_SOURCE_DIR}" toolkit/*.c)
if(ALLOCBENCH_PREFIXED)
  add_compile_definitions(AB_PREFIXED)
  list(FILTER core_sources EXCLUDE REGEX "/cxx\\.c$")
endif()

function(harden objects)
  target_compile_definitions(${objects} PRIVATE AB_HARDENED)
  target_compile_options(${objects} PRIVATE -fstack-protector-strong)
  include(CheckCCompilerFlag)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    set(branches -mbranch-protection=standard)
  else()
    set(branches -fcf-protection=full)
  endif()
  check_c_compiler_flag(${branches} can_protect_branches)
  if(can_protect_branches)
    target_compile_options(${objects} PRIVATE ${branches})
  endif()
endfunction()

function(add_shared_library target name folder)
  add_library(${target} SHARED $<TARGET_OBJECTS:${name}-objects>)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${target} PRIVATE -pthread ${CMAKE_DL_LIBS})
  target_link_options(${target} PRIVATE -static-libgcc -Wl,--build-id) # see core/stacks.c
  add_custom_command(TARGET ${target} PRE_LINK VERBATIM COMMAND
    "${CMAKE_COMMAND}" "-DFOLDER=${folder}" -P "${PROJECT_SOURCE_DIR}/cmake/check_hooks.cmake")
endfunction()

include(cmake/install.cmake)

# The core is compiled once for each plugin, since it holds that plugin's name and options.
function(add_plugin folder)
  file(READ "${folder}/allocator.toml" manifest)
  if(NOT manifest MATCHES "(^|[^A-Za-z0-9_ \t#])[ \t]*name[ \t]*=[ \t]*[\"']([a-z][a-z0-9_]*)[\"']")
    message(FATAL_ERROR "${folder}/allocator.toml needs a name of lower-case letters and digits")
  endif()
  set(name "${CMAKE_MATCH_2}")
  string(TOUPPER "${name}" upper_name)

  set(generated "${PROJECT_BINARY_DIR}/generated/${name}")
  set(all_options "#include \"core/options.def\"\n")
  if(EXISTS "${folder}/options.def")
    configure_file("${folder}/options.def" "${generated}/ab_plugin_options.def" COPYONLY)
    string(APPEND all_options "#include \"ab_plugin_options.def\"\n")
  endif()
  file(CONFIGURE OUTPUT "${generated}/ab_all_options.def" CONTENT "${all_options}")

  glob_in(sources "${folder}" *.c ${CXX_PATTERNS})
  add_library(${name}-objects OBJECT ${sources} ${core_sources} ${toolkit_sources})
  target_include_directories(${name}-objects PRIVATE
    "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}" "${generated}")
  target_compile_definitions(${name}-objects PRIVATE
    AB_NAME="${name}" AB_UPPER_NAME="${upper_name}" AB_OPTIONS_FILE="ab_all_options.def")
  if(name IN_LIST ALLOCBENCH_HARDENED)
    harden(${name}-objects)
  endif()
  add_shared_library(${name} ${name} "${folder}")
  set_target_properties(${name} PROPERTIES NO_SONAME ON)
  add_installation(${name} "${folder}")
endfunction()

foreach(folder IN LISTS ALLOCBENCH_PLUGINS)
  add_plugin("${folder}")
endforeach()
if(TARGET rampart)
  add_rampart_package()
endif()
