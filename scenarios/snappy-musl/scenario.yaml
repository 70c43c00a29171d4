title: snappy-java's native library links on a system with musl
frameworks: [snappy-java]
run: repro.sh
axes: [os]
timeout: 60
expect: {output: '^linked \S+/libsnappyjava\.so$'}
known:
  - when: {framework: snappy-java@1.1.10.7, os: musl-1.2}
    exit_code: 127
    kind: libc-mismatch
    output: 'Error loading shared library ld-linux-x86-64\.so\.2'
    reason: Before 1.1.10.8 the jar has only a build for glibc, which needs glibc's own loader.
