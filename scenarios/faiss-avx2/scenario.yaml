title: Faiss imports on a CPU without AVX2
frameworks: [faiss]
run: repro.py
axes: [cpu]
only: {cpu: [host, SandyBridge, Haswell]}
timeout: 180
expect: {output: '^faiss \S+ imported$'}
known:
  - when: {framework: "faiss@>=1.14", cpu: {lacks: avx2}}
    signal: SIGILL
    library: libfaiss
    feature: avx2
    reason: A static initialiser of libfaiss uses AVX2, before any dispatch on the CPU.
