# Sets `result` to the sources to compile for the files that match each pattern.
#
# Most of a file's compile time goes to the standard library's templates, which its neighbours
# instantiate too. So those of one pattern are compiled a few at a time, and their file-local names
# must differ. With OPSCOPE_JOIN_SOURCES off, as an editor may prefer, each is compiled alone.
function(opscope_units result)
  set(most 10)  # More would save little, and slow the rebuild after an edit.
  set(units "")
  foreach(pattern ${ARGN})
    file(GLOB files CONFIGURE_DEPENDS ${pattern})
    if(NOT OPSCOPE_JOIN_SOURCES)
      list(APPEND units ${files})
      continue()
    endif()
    string(REGEX REPLACE "[^a-z]+" "_" stem ${pattern})
    list(LENGTH files left)
    math(EXPR count "(${left} + ${most} - 1) / ${most}")
    foreach(remaining RANGE ${count} 1 -1)
      math(EXPR size "${left} / ${remaining}")
      math(EXPR left "${left} - ${size}")
      list(SUBLIST files ${left} ${size} lines)
      list(TRANSFORM lines REPLACE "(.+)" "#include \"\\1\"  // NOLINT(bugprone-suspicious-include)\n")
      list(JOIN lines "" text)
      set(unit ${CMAKE_CURRENT_BINARY_DIR}/units/${stem}${remaining}.cc)
      file(CONFIGURE OUTPUT ${unit} CONTENT "@text@" @ONLY)
      list(APPEND units ${unit})
    endforeach()
  endforeach()
  set(${result} ${units} PARENT_SCOPE)
endfunction()
