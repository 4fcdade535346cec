# Lists the files in a folder, whose name may hold characters that file(GLOB) reads as a pattern.
function(glob_in result folder pattern)
  string(REGEX REPLACE "([][*?])" "[\\1]" folder "${folder}")
  file(GLOB files "${folder}/${pattern}")
  set(${result} "${files}" PARENT_SCOPE)
endfunction()
