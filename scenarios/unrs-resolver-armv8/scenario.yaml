title: unrs-resolver resolves a module on the Raspberry Pi 4's CPU
source: https://github.com/unrs/unrs-resolver/issues/64
frameworks: [unrs-resolver]
run: repro.js
axes: [cpu]
expect: {output: '^resolved to \S+/repro\.js$'}
known:
  - when: {framework: unrs-resolver@1.5.0, cpu: cortex-a72}
    signal: SIGILL
    feature: atomics
    library: resolver.linux-arm64-gnu.node
    reason: Its allocator, mimalloc, was built for Armv8.1, and the Cortex-A72 has Armv8.0.
