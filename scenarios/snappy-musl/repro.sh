#!/bin/sh
# Picks the build that snappy-java would pick, and has the system's loader link it, as System.load does.
builds=$HWMATRIX_JAR_LIBRARIES/org/xerial/snappy/native/Linux
library=$builds/x86_64/libsnappyjava.so
if [ -e /lib/ld-musl-x86_64.so.1 ]; then
    if [ -d "$builds/x86_64-musl" ]; then library=$builds/x86_64-musl/libsnappyjava.so; fi
    /lib/ld-musl-x86_64.so.1 --list "$library" || exit
else
    # glibc's loader only warns of a library that it cannot preload, so look for it in the process.
    LD_BIND_NOW=1 LD_PRELOAD=$library grep -q libsnappyjava /proc/self/maps || exit
fi
echo "linked $library"
