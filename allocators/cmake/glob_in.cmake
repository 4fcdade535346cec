set(CXX_PATTERNS *.cc *.cpp *.cxx)

# Lists the files in a folder that match any of the patterns that follow. The folder's name may hold
# characters that file(GLOB) reads as a pattern.
function(glob_in result folder)
  string(REGEX REPLACE "([][*?])" "[\\1]" folder "${folder}")
  set(found "")
  foreach(pattern IN LISTS ARGN)
    file(GLOB files "${folder}/${pattern}")
    list(APPEND found ${files})
  endforeach()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()
