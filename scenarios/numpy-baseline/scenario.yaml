title: NumPy imports on a CPU below x86-64-v2
frameworks: [numpy]
run: repro.py
axes: [cpu]
exclude: [{cpu: [SandyBridge, IvyBridge, cortex-a55]}]
timeout: 120
expect: {output: '^numpy \S+ computed \S+$'}
agree: {output: 'computed (\S+)', tolerance: 1e-12}
known:
  - when: {framework: "numpy@>=2.4", cpu: qemu64}
    signal: SIGILL
    feature: sse4_1
    reason: NumPy 2.4 is built for x86-64-v2, and uses SSE4.1 before it checks the CPU.
  - when: {framework: "numpy@>=2.4", cpu: Penryn}
    exit_code: 1
    output: 'NumPy was built with baseline optimizations:\s+\(X86_V2\)'
    reason: NumPy 2.4 is built for x86-64-v2, and refuses a CPU without SSE4.2.
