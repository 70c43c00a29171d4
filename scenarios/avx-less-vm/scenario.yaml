title: TensorFlow loads on a CPU without AVX
source: https://github.com/JohnSnowLabs/spark-nlp/issues/2256
frameworks: [tensorflow, tf-java]
run: Repro.java
axes: [cpu, jdk]
exclude: [{cpu: [qemu64, Penryn, IvyBridge, "cortex-*"]}]
timeout: 180
expect: {output: '^TF \d+\.\d+\.\d+ loaded$'}
known:
  - when: {cpu: {lacks: avx}}
    signal: SIGILL
    library: libtensorflow_framework
    feature: avx
    reason: The published binaries are built with -mavx.
