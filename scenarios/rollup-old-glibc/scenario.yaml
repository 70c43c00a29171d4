title: Rollup's parser loads on a system with glibc 2.28
source: https://github.com/rollup/rollup/issues/6076
frameworks: [rollup]
run: repro.js
axes: [os]
expect: {output: '^parsed into \d+ bytes$'}
known:
  - when: {framework: rollup@4.47.0, os: glibc-2.28}
    kind: symbol-version
    output: "version `GLIBC_2.\\d+' not found"
    reason: This release's addon needs a newer glibc than RHEL 8 and Debian 10 have.
