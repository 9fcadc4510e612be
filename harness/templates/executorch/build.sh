#!/bin/sh
# Usage: ./build.sh [DIR]
# Builds libkernels.so with the headers of the installed wheel, or those of your own build in DIR.
# It links no runtime: the process that loads the library has one.
set -eu
root=${1:-$("${OPGAUGE_PYTHON:-python3}" -c 'import executorch; print(list(executorch.__path__)[0])')}
[ "$(uname)" = Darwin ] && unbound=-Wl,-undefined,dynamic_lookup
${CXX:-c++} -std=c++17 -O2 -shared -fPIC ${unbound:-} -DC10_USING_CUSTOM_GENERATED_MACROS \
    -I "$root/include" -I "$root/include/executorch/runtime/core/portable_type/c10" \
    kernels.cpp -o libkernels.so
