title: Polars imports on a CPU without AVX2
frameworks: [polars]
run: repro.py
axes: [cpu]
exclude: [{cpu: [qemu64, Penryn, "cortex-*"]}]
timeout: 120
expect: {output: '^polars \S+ computed 6$'}
known:
  - when: {cpu: {lacks: avx}}
    signal: SIGILL
    feature: avx
    reason: The published wheels are built with AVX.
  - when: {framework: "polars@>=0.19.8", cpu: {has: avx, lacks: avx2}}
    signal: SIGILL
    feature: avx2
    reason: From 0.19.8 the published wheels are built with AVX2 and BMI2.
