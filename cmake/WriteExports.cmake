# Writes the linker script that hides all but the public API: cmake -DHEADERS=DIR -DOUT=FILE -P THIS_FILE
#
# It relies on clang-format's layout: a function starts in column 0, and a member in column 2.
# tools/tests/test_installed_library.py checks the result against a compiler's view of the headers.
cmake_minimum_required(VERSION 3.22)

# a::bc becomes 1a2bc.
function(mangle qualified_name out)
  string(REPLACE "::" ";" names "${qualified_name}")
  set(mangled "")
  foreach(name IN LISTS names)
    string(LENGTH ${name} length)
    string(APPEND mangled ${length}${name})
  endforeach()
  set(${out} ${mangled} PARENT_SCOPE)
endfunction()

set(name "[A-Za-z_][A-Za-z0-9_]*")
# Up to the first bracket, a declaration has only a type and a name.
set(type "[A-Za-z[][^(=]*[ *&]")
set(symbols "pulsepack_*")
file(GLOB headers ${HEADERS}/*.h)
list(FILTER headers EXCLUDE REGEX "/pulsepack\\.h$")
foreach(header IN LISTS headers)
  file(READ ${header} text)
  # Comments go, and what CMake would take for the syntax of a list.
  string(REGEX REPLACE "//[^\n]*|[][\\]" "" text "${text}")
  string(REPLACE ";" "@" text "${text}")
  string(REPLACE "\n" ";" lines "${text}")
  set(class "")
  foreach(line IN LISTS lines)
    if(line MATCHES "^namespace ([a-z_:]+) {")
      set(namespace ${CMAKE_MATCH_1})
    elseif(line MATCHES "^(class|struct) (${name})[^@]*$")
      set(class_name ${CMAKE_MATCH_2})
      mangle(${namespace}::${class_name} class)
      list(APPEND symbols "_ZT[ISV]N${class}E")
    elseif(line MATCHES "^}")
      set(class "")
    elseif(class AND line MATCHES "^  (explicit |virtual )?~?${class_name}\\(")
      list(APPEND symbols "_ZN${class}[CD][0-2]E*")
    elseif(class AND line MATCHES "^  ${type}operator")
      list(APPEND symbols "_ZN${class}[a-z][a-zA-Z]E*" "_ZNK${class}[a-z][a-zA-Z]E*")
    elseif(class AND line MATCHES "^  ${type}(${name})\\(")
      # B starts an ABI tag, which a function has if it returns a string.
      mangle(${CMAKE_MATCH_1} member)
      list(APPEND symbols "_ZN${class}${member}[BE]*" "_ZNK${class}${member}[BE]*")
    elseif(NOT line MATCHES "^(inline|constexpr) " AND line MATCHES "^${type}(${name})\\(")
      mangle(${namespace}::${CMAKE_MATCH_1} function)
      list(APPEND symbols "_ZN${function}[BE]*")
    endif()
  endforeach()
endforeach()

list(REMOVE_DUPLICATES symbols)
list(JOIN symbols ";\n    " globals)
# Internal functions that overload a public name. An exact name wins over a pattern.
set(internal_overloads _ZN9pulsepack7name_ofENS_10ObjectKindE)
file(WRITE ${OUT} "{\n  global:\n    ${globals};\n  local:\n    ${internal_overloads};\n    *;\n};\n")
