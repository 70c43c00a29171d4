title: String tensors can be the JVM's first TensorFlow call
source: https://github.com/tensorflow/java/issues/370
frameworks: [tf-java]
run: Repro.java
axes: [jdk]
exclude: [{cpu: "cortex-*"}]
timeout: 180 # With a damaged heap, JDK 8's crash handler can hang until the JVM gives up after two minutes.
env:
  # glibc's checking allocator aborts at the first bad free. Without it the crash is a matter of luck.
  LD_PRELOAD: libc_malloc_debug.so.0
  MALLOC_CHECK_: "3"
  # With its compiler threads running, JDK 21 sometimes deadlocks on the damaged heap and never crashes.
  JAVA_TOOL_OPTIONS: -Xint
expect: {output: '^made 100 string tensors$'}
known:
  - when: {framework: "tf-java@<0.4"}
    signal: [SIGABRT, SIGSEGV]
    reason: JavaCPP does not yet know the size of a native string, and allocates 16 bytes for 48.
