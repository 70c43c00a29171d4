title: PyArrow imports on an Arm CPU without LSE atomics
frameworks: [pyarrow]
run: repro.sh
axes: [cpu]
only: {cpu: "cortex-*"}
timeout: 180
expect: {output: '^pyarrow \S+ imported$'}
known:
  - when: {framework: pyarrow@21.0.0, cpu: {lacks: atomics}}
    signal: SIGILL
    reason: libarrow 21 uses ARMv8.1 atomics unconditionally, which a Raspberry Pi 4 lacks.
