title: StringZilla searches where a hypervisor hides AVX
frameworks: [stringzilla]
run: repro.py
axes: [cpu]
timeout: 120
expect: {output: '^found it at 500$'}
known:
  - when: {cpu: {has: avx2, lacks: avx}}
    signal: SIGILL
    kind: illegal-instruction
    reason: It chooses its AVX2 kernels by AVX2's bit alone, without asking whether AVX is switched on.
