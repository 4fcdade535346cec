# Fails the build of the plugin in FOLDER if one of its hooks is misspelt.
#
# The optional hooks have defaults, so a misspelt one would link and never run. It shows as a
# function that nothing refers to and whose name resembles a hook's. A helper that the plugin uses
# may have any name.
cmake_minimum_required(VERSION 3.20)
include("${CMAKE_CURRENT_LIST_DIR}/glob_in.cmake")

# Joins C files, without their comments or the characters that CMake treats as list syntax.
# Each semicolon becomes an @.
function(read_code result)
  string(ASCII 1 comment_end)
  set(code "")
  foreach(file IN LISTS ARGN)
    file(READ "${file}" text)
    string(REPLACE "*/" "${comment_end}" text "${text}")
    string(REGEX REPLACE "/\\*[^${comment_end}]*${comment_end}|//[^\n]*" " " text "${text}")
    string(REGEX REPLACE "[][\\]" " " text "${text}")
    string(REPLACE ";" "@" text "${text}")
    string(REGEX REPLACE "\n#[^\n]*" "\\0@" text "\n${text}") # a directive ends like a statement
    string(APPEND code "\n${text}")
  endforeach()
  set(${result} "${code}" PARENT_SCOPE)
endfunction()

# Sets `result` to whether `edits` insertions, deletions or changes turn one word into the other.
function(is_within edits first second result)
  string(REGEX MATCH "^." head "${first}")
  while(NOT head STREQUAL "" AND second MATCHES "^${head}")
    string(SUBSTRING "${first}" 1 -1 first)
    string(SUBSTRING "${second}" 1 -1 second)
    string(SUBSTRING "${first}" 0 1 head)
  endwhile()
  string(COMPARE EQUAL "${first}" "${second}" near)
  if(NOT near AND edits GREATER 0)
    math(EXPR edits "${edits} - 1")
    string(SUBSTRING "${first} " 1 -1 first_rest)
    string(SUBSTRING "${second} " 1 -1 second_rest)
    string(STRIP "${first_rest}" first_rest)
    string(STRIP "${second_rest}" second_rest)
    is_within(${edits} "${first_rest}" "${second}" by_deletion)
    is_within(${edits} "${first}" "${second_rest}" by_insertion)
    is_within(${edits} "${first_rest}" "${second_rest}" by_change)
    if(by_deletion OR by_insertion OR by_change)
      set(near TRUE)
    endif()
  endif()
  set(${result} ${near} PARENT_SCOPE)
endfunction()

# A name resembles a hook's if it is within two edits of it, or has the hooks' prefix and then one
# of the same words. realloc counts as the word resize.
function(resembled_hooks name result)
  string(TOLOWER "${name}" name)
  set(words "")
  if(name MATCHES "^ab_plugin_(.*)")
    string(REPLACE "realloc" "resize" words "${CMAKE_MATCH_1}")
    string(REPLACE "_" ";" words "${words}")
    list(REMOVE_ITEM words ab plugin)
  endif()
  set(near_hooks "")
  set(related_hooks "")
  foreach(hook IN LISTS hooks)
    is_within(2 "${name}" "${hook}" near)
    if(near)
      list(APPEND near_hooks ${hook})
    endif()
    foreach(word IN LISTS words)
      if("${hook}_" MATCHES "_${word}_")
        list(APPEND related_hooks ${hook})
      endif()
    endforeach()
  endforeach()
  if(NOT near_hooks)
    set(near_hooks "${related_hooks}")
  endif()
  list(REMOVE_DUPLICATES near_hooks)
  set(${result} "${near_hooks}" PARENT_SCOPE)
endfunction()

read_code(interface "${CMAKE_CURRENT_LIST_DIR}/../include/allocbench.h")
string(REGEX MATCHALL "ab_plugin_[a-z_]+" hooks "${interface}")

glob_in(sources "${FOLDER}" *.[ch] *.hpp ${CXX_PATTERNS})
glob_in(nested_sources "${FOLDER}" */*.[ch])
read_code(code ${sources} ${nested_sources})

# A definition or a prototype starts at the left margin, and a use does not.
set(margin "\n([A-Za-z_][^\n{}=@]*[ *])?")
# Two edits leave some part of "plugin_" whole, so only these names need a closer look.
string(REGEX MATCHALL "[A-Za-z_]*([Pp][Ll]|[Uu][Gg]|[Ii][Nn]_)[A-Za-z0-9_]*[ ]*\\(" names "${code}")
list(TRANSFORM names REPLACE "[ ]*\\($" "")
list(REMOVE_DUPLICATES names)
list(REMOVE_ITEM names ${hooks})

foreach(name IN LISTS names)
  set(kept_on_purpose "(AB_EXPORT|visibility|constructor|destructor|used)[^{}@]*[ *\n]${name}[ ]*\\(")
  string(REGEX REPLACE "${margin}${name}[ ]*\\(" "\n" uses "${code}")
  if(uses MATCHES "[^A-Za-z0-9_]${name}[^A-Za-z0-9_]" OR code MATCHES "${kept_on_purpose}")
    continue()
  endif()
  resembled_hooks(${name} meant)
  if(meant)
    list(JOIN meant " or " meant)
    message(FATAL_ERROR " error: ${name} is not a hook, and nothing calls it; did you mean ${meant}? "
      "If it is a helper, mark it __attribute__((unused)).")
  endif()
endforeach()
