# What `cmake --install` installs of each plugin, and the Debian package of rampart.
include(GNUInstallDirs)

# The static library has one member. It is native code, so that any compiler can link it, and it
# defines no global name but those that the shared library exports. A program therefore gets either
# the whole allocator or none of it.
function(add_static_library name)
  add_executable(${name}-merged $<TARGET_OBJECTS:${name}-objects>)
  set_target_properties(${name}-merged PROPERTIES SUFFIX .o LINKER_LANGUAGE C LINK_OPTIONS
    "-r;-nostdlib;$<$<C_COMPILER_ID:GNU>:-flinker-output=nolto-rel>;$<$<C_COMPILER_ID:GNU>:-fPIC>")
  add_custom_command(OUTPUT installable/lib${name}.a DEPENDS ${name}-merged VERBATIM
    COMMAND "${CMAKE_OBJCOPY}" --localize-hidden $<TARGET_FILE:${name}-merged> installable/${name}.o
    COMMAND "${CMAKE_AR}" rcsD installable/lib${name}.a installable/${name}.o)
  add_custom_target(${name}-static ALL DEPENDS installable/lib${name}.a)
endfunction()

function(add_installation name folder)
  # The library that allocbench measures has no SONAME, so that a program can link it by its path.
  add_shared_library(${name}-versioned ${name} "${folder}")
  set_target_properties(${name}-versioned PROPERTIES OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY installable
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  add_static_library(${name})
  file(RELATIVE_PATH headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file("${PROJECT_SOURCE_DIR}/cmake/plugin.pc.in" installable/${name}.pc @ONLY)

  set(built "${PROJECT_BINARY_DIR}/installable")
  install(TARGETS ${name}-versioned LIBRARY COMPONENT ${name})
  install(FILES "${built}/lib${name}.a" TYPE LIB COMPONENT ${name})
  install(FILES "${built}/${name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig"
    COMPONENT ${name})
  install(FILES "${PROJECT_SOURCE_DIR}/../LICENSE" RENAME copyright OPTIONAL
    DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/doc/${name}" COMPONENT ${name})
  if(IS_DIRECTORY "${folder}/include")
    install(DIRECTORY "${folder}/include/" TYPE INCLUDE COMPONENT ${name})
  endif()
endfunction()

function(add_rampart_package)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_NAME rampart)
  set(CPACK_PACKAGE_CONTACT "The allocbench project" CACHE STRING "The package's maintainer")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Hardened replacement for malloc")
  set(CPACK_PACKAGE_DESCRIPTION "No program uses it until it is preloaded or linked.")
  set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};${PROJECT_NAME};rampart;/")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON) # which also runs ldconfig on installation
  include(CPack)
endfunction()
